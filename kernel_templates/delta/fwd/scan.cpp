#include "delta/fwd/scan.hpp"

namespace cukiln::delta {

ScanSettings::ScanSettings(const Tokens& tokens)
    : piece_tokens(tokens.op.integer("piece_tokens", "The longest piece of a split; 0 never splits")
                       .multiple_of(kChunkTokens)
                       .at_most(1 << 30)
                       .optional()
                       .per_call()),
      head_blocks(tokens.op.tunable("head_blocks", "Blocks that share a head, where the GPU can", {1, 2})) {}

void Scan::limit_dtypes(const Tokens& tokens) {
  tokens.dtype.one_of({DType::bf16, DType::f16});
  for (const Type& type : {tokens.g_dtype, tokens.beta_dtype})
    type.one_of({DType::bf16, DType::f16, DType::f32});
}

i64 Scan::stretches(const Tokens& tokens, const Values& values, bool is_packed) {
  if (is_packed) return values[tokens.num_tokens] / kStretchTokens + values[tokens.num_sequences];
  return values[tokens.batch] * ceil_div(values[tokens.num_tokens], kStretchTokens);
}

void Scan::check_saved(const Tokens& tokens, const Call& call, const Tensor& saved) {
  if (!call.has(saved)) return;
  const i64 given = call.ranked(saved, 4).shape[0],
            needed = stretches(tokens, call, call.has(tokens.cu_seqlens));
  tokens.op.require(given >= needed, "saved has ", given, " records; expected at least ", needed);
}

void Scan::list(Plan& plan) const {
  plan.add(id(kSchedule), {"delta_schedule", "schedule.cu"});
  if (kind != Kind::reverse) {
    plan.add(id(kSurvey), {"delta_survey", "survey.cu"}, plan[in.head_size], in.gate_argument(plan),
             in.has_scalar_gate, plan[in.dtype], plan[in.g_dtype], plan[in.beta_dtype], state_dtype,
             is_value_first);
  }
  plan.add(id(kChain), {"delta_chain", "chain.cu"}, plan[in.head_size], state_dtype, is_value_first);
  const auto list_roles = [&](Decay decay) {
    for (const Role role : {Role::summary, Role::outputs}) list_chunks(plan, decay, role);
    if (can_pair(plan)) list_chunks(plan, decay, Role::paired_outputs);
  };
  if (has_bounded_kernel && in.gate_of(plan) == Gate::lower_bound) list_roles(Decay::bounded);
  list_roles(any_decay());
}

void Scan::bind(const Call& call, Launches& launches, const ScanSettings& settings, const Problem& problem,
                const TensorView& values, const Intermediates& kept, const Checkpoints& checkpoints) const {
  if (call[in.num_sequences] == 0) return;
  const Plan& plan = launches.plan();
  Schedule schedule = lay_out_workspace(call, launches, split_of(call, plan, settings));
  const TensorMaps maps = tensor_maps(call, launches, values);
  const i64 heads = call[in.value_heads];
  const auto add_pass = [&](Role role, i64 items_per_head, bool takes_windows = false) {
    launches.add(id(decay_of(call), role), chunks_launch(call, launches, role, items_per_head), maps, problem,
                 checkpoints, kept, schedule, takes_windows, Filtering{});
  };

  const bool is_paired =
      can_pair(plan) && launches.sm_count() >= 2 &&
      (plan.has(settings.head_blocks) ? plan[settings.head_blocks] == 2 : pairs(call, launches, schedule));
  const Role role = is_paired ? Role::paired_outputs : Role::outputs;
  add_schedule(call, launches, problem, schedule, role,
               call[in.is_packed] && kind == Kind::intermediates ? kept.tokens : 0);
  if (schedule.window_tokens != 0) {
    // One wave of blocks, since under slow gates each only finds out that it has nothing to do.
    const i64 pieces = schedule.max_pieces * heads;
    const i64 parts = std::clamp<i64>(i64{kSurveyBlocksPerSm} * launches.sm_count() / pieces, 1,
                                      ceil_div(schedule.piece_tokens, kSurveyTokens));
    launches.add(id(kSurvey), {.grid = pieces * parts, .block = kSurveyThreads, .pdl = true}, problem,
                 schedule, static_cast<int>(parts));
    add_pass(Role::summary, i64{2} * schedule.max_pieces, true);
  }
  add_pass(Role::summary, i64{2} * schedule.max_pieces);
  launches.add(id(kChain),
               {.grid = schedule.max_split_sequences * heads * call[in.head_size] / kChainRows,
                .block = call[in.head_size] / 16 * 32,
                .pdl = true},
               problem, schedule);
  add_pass(role, call[in.num_sequences] + schedule.max_pieces);
}

void Scan::list_summaries(Plan& plan) const { list_chunks(plan, any_decay(), Role::summary); }

void Scan::bind_summaries(const Call& call, Launches& launches, const Problem& problem,
                          float* summaries) const {
  Schedule schedule{};
  schedule.piece_states = summaries;
  launches.add(id(any_decay(), Role::summary),
               chunks_launch(call, launches, Role::summary, 2 * call[in.num_sequences]),
               tensor_maps(call, launches, call[in.v]), problem, Checkpoints{}, Intermediates{}, schedule,
               false, Filtering{});
}

void Scan::list_filtered(Plan& plan, const std::string& filter) const {
  plan.add(id(kSchedule), {"delta_schedule", "schedule.cu"});
  if (has_bounded_kernel && in.gate_of(plan) == Gate::lower_bound)
    list_chunks(plan, Decay::bounded, Role::outputs, filter);
  list_chunks(plan, any_decay(), Role::outputs, filter);
}

void Scan::bind_filtered(const Call& call, Launches& launches, const Problem& problem,
                         const Filtering& filtering) const {
  if (call[in.num_sequences] == 0) return;
  Schedule schedule = lay_out_workspace(call, launches, {});
  add_schedule(call, launches, problem, schedule, Role::outputs);
  launches.add(id(decay_of(call), Role::outputs),
               chunks_launch(call, launches, Role::outputs, call[in.num_sequences]),
               tensor_maps(call, launches, call[in.v]), problem, Checkpoints{}, Intermediates{}, schedule,
               false, filtering);
}

void Scan::add_schedule(const Call& call, Launches& launches, const Problem& problem, Schedule& schedule,
                        Role role, int intermediate_tokens) const {
  if (schedule.max_pieces != 0 || intermediate_tokens != 0 || is_uneven(call, launches, role)) {
    launches.add(id(kSchedule), {.grid = 1, .block = kScheduleThreads}, problem, schedule,
                 intermediate_tokens, kind == Kind::reverse);
  } else {
    schedule.counters = nullptr;
  }
}

bool Scan::is_uneven(const Call& call, const Launches& launches, Role role) const {
  return call[in.is_packed] && call[in.num_sequences] > 1 &&
         call[in.num_sequences] * call[in.value_heads] * ring_of(launches.plan(), role).blocks >
             launches.sm_count();
}

Decay Scan::decay_of(const Call& call) const {
  // At this bound, 16 tokens decay by 2^-115, which leaves room in bf16 for the size of a key.
  constexpr double kLeastBound = -5;
  const bool is_bounded =
      has_bounded_kernel && in.gate_of(call) == Gate::lower_bound && call[in.lower_bound] >= kLeastBound;
  return is_bounded ? Decay::bounded : any_decay();
}

/// A warpgroup's product has 64 rows, so a head of 64 cannot be halved.
bool Scan::can_pair(const Plan& plan) const {
  return plan.capabilities().has(Capability::wgmma) && plan[in.head_size] == 128;
}

/// Where one block for each head of the longest segments would leave half the SMs idle. No bit depends on it.
bool Scan::pairs(const Call& call, const Launches& launches, const Schedule& schedule) const {
  const i64 pieces = schedule.max_pieces == 0 ? 1 : ceil_div(call[in.num_tokens], schedule.piece_tokens);
  // On a full GPU a pair is slower than two single blocks. Many packed sequences will likely fill it.
  const bool may_be_full = call[in.num_sequences] * call[in.value_heads] > i64{2} * launches.sm_count();
  return !may_be_full && 2 * call[in.batch] * pieces * call[in.value_heads] <= launches.sm_count();
}

Ring Scan::ring_of(const Plan& plan, Role role) const {
  const bool has_exact_keys = in.has_scalar_gate && plan[in.dtype] == DType::bf16 && kind != Kind::reverse;
  return Ring::within(plan.max_shared_bytes(), plan[in.head_size] * kChunkTokens * size_of(plan[in.dtype]),
                      role == Role::paired_outputs ? 2 : 1, has_exact_keys);
}

void Scan::list_chunks(Plan& plan, Decay decay, Role role, const std::string& filter) const {
  constexpr const char* kDecays[] = {"Decay::bounded", "Decay::unbounded", "Decay::scalar"};
  constexpr const char* kPasses[] = {"Pass::outputs", "Pass::intermediates", "Pass::saving", "Pass::reverse"};
  const bool is_summary = role == Role::summary;
  const char* summary_pass = kind == Kind::reverse ? "Pass::reverse_summary" : "Pass::summary";
  const Ring ring = ring_of(plan, role);
  // A summary touches none of the caller's states, so all their types share one kernel.
  plan.add(id(decay, role), {"delta_chunks", "chunks.cu"},
           device_type("Config", plan[in.head_size], kDecays[static_cast<int>(decay)], in.gate_argument(plan),
                       plan[in.dtype], plan[in.g_dtype], plan[in.beta_dtype],
                       is_summary ? DType::f32 : state_dtype, is_summary || is_value_first,
                       is_summary ? summary_pass : kPasses[static_cast<int>(kind)], ring.blocks, ring.stages,
                       ring.prepare_warps, filter));
}

LaunchConfig Scan::chunks_launch(const Call& call, const Launches& launches, Role role,
                                 i64 items_per_head) const {
  const Ring ring = ring_of(launches.plan(), role);
  const i64 takers =
      std::min(std::max<i64>(launches.sm_count() / ring.blocks, 1), items_per_head * call[in.value_heads]);
  return {.grid = takers * ring.blocks,
          .block = ring.threads(call[in.head_size]),
          .shared_bytes = ring.shared_bytes(),
          .cluster = ring.blocks,
          .pdl = true};
}

Workload Scan::workload_of(const Call& call, const Plan& plan) const {
  return {call[in.num_tokens],  call[in.batch], call[in.num_sequences], call[in.value_heads],
          call[in.head_size],   can_pair(plan), in.has_scalar_gate,     in.gate_of(call) == Gate::lower_bound,
          kind != Kind::reverse};
}

Split Scan::split_of(const Call& call, const Plan& plan, const ScanSettings& settings) const {
  const Workload workload = workload_of(call, plan);
  const Split split = call.has(settings.piece_tokens) || plan.is_batch_invariant()
                          ? split_into(workload, call.values.get_or(settings.piece_tokens, 0))
                          : choose_split(workload);
  in.op.require(split.max_pieces <= 1 << 20, "piece_tokens is ", split.piece_tokens, ", which makes ",
                split.max_pieces, " pieces; expected at most ", 1 << 20);
  return split;
}

Schedule Scan::lay_out_workspace(const Call& call, Launches& launches, const Split& split) const {
  const Workload workload = workload_of(call, launches.plan());
  const auto take = [&]<class T>(T*& slice, i64 count) {
    slice = launches.workspace<T>(count * i64{sizeof(T)});
  };
  Schedule schedule{.piece_tokens = static_cast<int>(split.piece_tokens),
                    .window_tokens = static_cast<int>(split.window_tokens),
                    .max_pieces = static_cast<int>(split.max_pieces),
                    .max_split_sequences = static_cast<int>(split.max_split_sequences)};
  take(schedule.counters, 1);
  take(schedule.output_segments, workload.sequences + split.max_pieces);
  take(schedule.summary_segments, split.max_pieces);
  take(schedule.split_sequences, split.max_split_sequences);
  take(schedule.evidence, split.window_tokens == 0 ? 0 : split.max_split_sequences * workload.value_heads);
  take(schedule.first_intermediates, kind == Kind::intermediates ? workload.sequences : 0);
  schedule.piece_states = launches.workspace<float>(piece_state_bytes(workload, split));
  return schedule;
}

TensorMaps Scan::tensor_maps(const Call& call, const Launches& launches, const TensorView& values) const {
  if (!launches.plan().capabilities().has(Capability::wgmma) || values.numel() == 0) return {};
  const auto panels_of = [&](const TensorView& view) {
    return launches.tensor_map(view, {1, kChunkTokens, 1, 128 / size_of(view.dtype)}, Swizzle::bytes128);
  };
  return {panels_of(call[in.q]), panels_of(call[in.k]), panels_of(values),
          in.has_scalar_gate ? TensorMap{} : panels_of(call[in.g])};
}

}  // namespace cukiln::delta
