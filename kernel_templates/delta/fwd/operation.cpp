#include "delta/fwd/ring.hpp"
#include "delta/fwd/split.hpp"
#include "delta/reference.hpp"

namespace cukiln::delta {
namespace {

struct Fwd : Operation {
  enum Variant { kSchedule, kSurvey, kChain, kFirstChunks };
  /// What `delta_chunks` does, and how many blocks share a head.
  enum class Role { summary, outputs, paired_outputs };
  /// At this bound, 16 tokens decay by 2^-115, which leaves room in bf16 for the size of a key.
  static constexpr double kLeastBoundedGate = -5;

  Sequences in;
  Size num_checkpoints =
      count("num_checkpoints", "Columns of checkpoint_positions").at_most(1 << 20).optional();
  Size num_checkpoint_slots = count("num_checkpoint_slots", "Slots of checkpoints").optional();
  Size piece_tokens = integer("piece_tokens", "The longest piece of a split; 0 never splits")
                          .multiple_of(kChunkTokens)
                          .at_most(1 << 30)
                          .optional()
                          .per_call();
  Size num_intermediates =
      count("num_intermediate_states", "Those of intermediate_states for a row of the batch").optional();
  Size intermediate_tokens = integer("intermediate_tokens", "Tokens from one intermediate state to the next")
                                 .multiple_of(kChunkTokens)
                                 .between(kChunkTokens, 1 << 30)
                                 .defaults_to(64)
                                 .per_call();
  Size head_blocks = tunable("head_blocks", "Blocks that share a head, where the GPU can", {1, 2});
  Tensor initial_indices =
      input("initial_state_indices", "The slots to read, if not state_indices", in.state_indices).optional();
  Tensor checkpoints =
      inout("checkpoints", "Saved states by slot", in.state_dtype, in.states(num_checkpoint_slots))
          .any_stride(0)
          .aligned(16)
          .optional()
          .may_be(in.state_pool);
  Tensor positions = input("checkpoint_positions", "After how many tokens to save a state", in.index_dtype,
                           {in.num_sequences, num_checkpoints})
                         .any_row_stride()
                         .when(checkpoints.given());
  Tensor checkpoint_indices =
      input("checkpoint_indices", "The slot for each of those states", positions).when(checkpoints.given());
  Tensor intermediates =
      inout("intermediate_states", "Gets the state before every intermediate_tokens tokens", in.dtype,
            {in.batch, num_intermediates, in.value_heads, in.head_size, in.head_size})
          .aligned(16)
          .optional();

  Fwd(Rule rule, const char* name, const char* summary) : Operation(name, summary), in(*this, rule) {
    couple_rows();
    within({.rms = 0.006});
    in.num_tokens.usual(8192), in.batch.usual(1), in.has_initial.usual(true), in.writes_final.usual(true);
    in.dtype.one_of({DType::bf16, DType::f16});
    for (const Type& type : {in.g_dtype, in.beta_dtype}) type.one_of({DType::bf16, DType::f16, DType::f32});
    cpp("(" + kInputs +
        ", Options options{scale, lower_bound, use_qk_l2norm_in_kernel, use_gate_in_kernel, "
        "use_beta_sigmoid_in_kernel, "
        "allow_neg_eigval, state_v_first, piece_tokens, intermediate_tokens}, out, " +
        kStates + ", workspace)");
    cpp("*_workspace_bytes(Inputs inputs, Options options, " + kStates + " = {})");
    examples(
        {"num_tokens=150 batch=2 heads=2",
         "num_tokens=700 heads=1 value_heads=2 has_cu_seqlens=true num_sequences=5 offset_dtype=i32 "
         "piece_tokens=48 "
         "has_state_pool=true has_initial_state_indices=true has_checkpoints=true lower_bound=-20",
         "num_tokens=300 batch=2 heads=3 head_size=64 lower_bound=none state_dtype=bf16 state_v_first=false "
         "allow_neg_eigval=true piece_tokens=64",
         "num_tokens=400 heads=2 has_cu_seqlens=true num_sequences=9 use_gate_in_kernel=false g_dtype=f32 "
         "use_beta_sigmoid_in_kernel=false beta_dtype=f32 use_qk_l2norm_in_kernel=false state_v_first=false "
         "has_initial_state=false piece_tokens=16",
         "num_tokens=1100 heads=1 has_A_log=false output_final_state=false scale=0.5 piece_tokens=272",
         "num_tokens=1100 heads=1 dtype=f16 g_dtype=f16 beta_dtype=f16 piece_tokens=512 "
         "has_intermediate_states=true "
         "intermediate_tokens=256",
         "num_tokens=200 heads=2 has_cu_seqlens=true num_sequences=4 has_intermediate_states=true "
         "has_checkpoints=true "
         "intermediate_tokens=32 state_v_first=false allow_neg_eigval=true"});
  }

  void infer(Call& call) const override {
    if (call.has(checkpoints)) call.set(in.state_dtype, call[checkpoints].dtype);
    in.infer(call);
    if (!call.has(intermediates) || call.has(in.cu_seqlens)) return;
    const i64 needed = ceil_div(call[in.num_tokens], std::max<i64>(call[intermediate_tokens], 1));
    require(call.ranked(intermediates, 5).shape[1] >= needed, "intermediate_states has room for ",
            call[intermediates].shape[1], " states; expected at least ", needed);
  }

  void prepare(Plan& plan) const override {
    in.check(plan);
    require(plan[in.has_pool] || !plan.has(initial_indices), "initial_state_indices needs state_pool");
    plan.add(kSchedule, {"delta_schedule", "schedule.cu"});
    plan.add(kSurvey, {"delta_survey", "survey.cu"}, plan[in.head_size], in.gate_argument(plan),
             in.has_scalar_gate, plan[in.dtype], plan[in.g_dtype], plan[in.beta_dtype], plan[in.state_dtype],
             plan[in.value_first]);
    plan.add(kChain, {"delta_chain", "chain.cu"}, plan[in.head_size], plan[in.state_dtype],
             plan[in.value_first]);
    for (const Decay decay : {Decay::bounded, Decay::unbounded, Decay::scalar}) {
      if ((decay == Decay::scalar) != in.has_scalar_gate) continue;
      if (decay == Decay::bounded && in.gate_of(plan) != Gate::lower_bound) continue;
      for (const Role role : {Role::summary, Role::outputs}) list_chunks(plan, decay, role);
      if (can_pair(plan)) list_chunks(plan, decay, Role::paired_outputs);
    }
  }

  void bind(const Call& call, Launches& launches) const override {
    if (call[in.num_sequences] == 0) return;
    Problem problem = in.problem_of(call, launches);
    if (call.has(initial_indices)) problem.initial.indices = Sequences::integers_of(call[initial_indices]);
    const Checkpoints saved{Sequences::integers_of(call[positions]),
                            in.slots_of(call, checkpoints, checkpoint_indices)};
    const Intermediates kept{call.data(intermediates), call[num_intermediates],
                             call.narrow(intermediate_tokens)};
    Schedule schedule = lay_out_workspace(call, launches);
    const TensorMaps maps = tensor_maps(call, launches);
    const i64 heads = call[in.value_heads];
    const auto add_pass = [&](Role role, i64 items_per_head, bool takes_windows = false) {
      const Ring ring = ring_of(launches.plan(), role);
      const i64 takers =
          std::min(std::max<i64>(launches.sm_count() / ring.blocks, 1), items_per_head * heads);
      launches.add(chunks_variant(decay_of(call), role),
                   {.grid = takers * ring.blocks,
                    .block = ring.threads(call[in.head_size]),
                    .shared_bytes = ring.shared_bytes(),
                    .cluster = ring.blocks,
                    .pdl = true},
                   maps, problem, saved, kept, schedule, takes_windows);
    };

    const Role role = pairs(call, launches, schedule) ? Role::paired_outputs : Role::outputs;
    const bool places_intermediates = call[in.is_packed] && call.has(intermediates);
    const bool is_uneven =
        call[in.is_packed] && call[in.num_sequences] > 1 &&
        call[in.num_sequences] * heads * ring_of(launches.plan(), role).blocks > launches.sm_count();
    if (schedule.max_pieces != 0 || places_intermediates || is_uneven) {
      launches.add(kSchedule, {.grid = 1, .block = kScheduleThreads}, problem, schedule,
                   places_intermediates ? kept.tokens : 0);
    } else {
      schedule.counters = nullptr;
    }
    if (schedule.window_tokens != 0) {
      launches.add(kSurvey,
                   {.grid = schedule.max_pieces * heads * ceil_div(schedule.piece_tokens, kSurveyTokens),
                    .block = kSurveyThreads,
                    .pdl = true},
                   problem, schedule);
      add_pass(Role::summary, i64{2} * schedule.max_pieces, true);
    }
    add_pass(Role::summary, i64{2} * schedule.max_pieces);
    launches.add(kChain,
                 {.grid = schedule.max_split_sequences * heads * call[in.head_size] / kChainRows,
                  .block = call[in.head_size] / 16 * 32,
                  .pdl = true},
                 problem, schedule);
    add_pass(role, call[in.num_sequences] + schedule.max_pieces);
  }

  void derive(Values& values) const override {
    in.derive(values);
    if (values[intermediates.given()]) {
      const i64 partial = values[in.is_packed] ? values[in.num_sequences] : 0;
      values.set(num_intermediates,
                 values.get_or(num_intermediates,
                               ceil_div(values[in.num_tokens], values[intermediate_tokens]) + partial));
    }
    if (!values[checkpoints.given()]) return;
    values.set(num_checkpoints, values.get_or(num_checkpoints, 3));
    values.set(num_checkpoint_slots,
               values.get_or(num_checkpoint_slots, values[in.num_sequences] * values[num_checkpoints] + 1));
  }

  void generate(const Call& call, host::Random& random) const override {
    Operation::generate(call, random);
    in.generate(call, random);
    if (call.has(initial_indices)) {
      // Sequences may not read what another writes, so each has its own slot or none.
      host::copy(call[in.state_indices], call[initial_indices]);
      if (call[in.num_sequences] > 0) call.elements(initial_indices).set(-1, 0);
    }
    if (!call.has(checkpoints)) return;
    const i64 mean_length = call[in.batch] * call[in.num_tokens] / std::max<i64>(call[in.num_sequences], 1);
    random.fill_integers(call[positions], -1, mean_length + 2);
    Sequences::fill_slots(call[checkpoint_indices], call[num_checkpoint_slots], random);
  }

  void reference(const Call& call) const override {
    const i64 every = call[intermediate_tokens];
    std::vector<i64> first_intermediates(call[in.num_sequences] + 1);
    for_each_recurrence(in, call, [&](Recurrence& recurrence) {
      const i64 first = first_intermediates[recurrence.sequence()];
      if (call[in.is_packed])
        first_intermediates[recurrence.sequence() + 1] = first + ceil_div(recurrence.length(), every);
      recurrence.read(call[call[in.has_pool] ? in.state_pool : in.initial_state],
                      recurrence.entry(call[call.has(initial_indices) ? initial_indices : in.state_indices]));
      for (i64 position = 0; position <= recurrence.length(); ++position) {
        for (i64 column = 0; column < call[num_checkpoints]; ++column) {
          if (recurrence.entry(call[positions], column) != position) continue;
          recurrence.write(call[checkpoints], recurrence.entry(call[checkpoint_indices], column));
        }
        if (position == recurrence.length()) break;
        if (call.has(intermediates) && position % every == 0)
          recurrence.write_intermediate(call[intermediates], first + position / every);
        recurrence.step(position);
      }
      recurrence.write(call[call[in.has_pool] ? in.state_pool : in.final_state],
                       recurrence.entry(call[in.state_indices]));
    });
  }

  Cost cost(const Call& call) const override { return in.cost(call); }

  static int chunks_variant(Decay decay, Role role) {
    return kFirstChunks + 3 * static_cast<int>(decay) + static_cast<int>(role);
  }

  Decay decay_of(const Call& call) const {
    if (in.has_scalar_gate) return Decay::scalar;
    const bool is_bounded =
        in.gate_of(call) == Gate::lower_bound && call[in.lower_bound] >= kLeastBoundedGate;
    return is_bounded ? Decay::bounded : Decay::unbounded;
  }

  /// A warpgroup's product has 64 rows, so a head of 64 cannot be halved.
  bool can_pair(const Plan& plan) const {
    return plan.capabilities().has(Capability::wgmma) && plan[in.head_size] == 128;
  }

  /// Where one block for each head of the longest segments would leave half the SMs idle. No bit depends on
  /// it.
  bool pairs(const Call& call, const Launches& launches, const Schedule& schedule) const {
    const Plan& plan = launches.plan();
    if (!can_pair(plan) || launches.sm_count() < 2) return false;
    if (plan.has(head_blocks)) return plan[head_blocks] == 2;
    const i64 pieces = schedule.max_pieces == 0 ? 1 : ceil_div(call[in.num_tokens], schedule.piece_tokens);
    const i64 blocks = 2 * call[in.batch] * pieces * call[in.value_heads];
    // On a full GPU a pair is slower than two single blocks. Many packed sequences will likely fill it.
    const bool may_be_full = call[in.num_sequences] * call[in.value_heads] > i64{2} * launches.sm_count();
    return blocks * (may_be_full ? 2 : 1) <= launches.sm_count();
  }

  Ring ring_of(const Plan& plan, Role role) const {
    const i64 tiles = in.has_scalar_gate && plan[in.dtype] == DType::bf16 ? 4 : 5;
    return Ring::within(plan.max_shared_bytes(),
                        tiles * plan[in.head_size] * kChunkTokens * size_of(plan[in.dtype]),
                        role == Role::paired_outputs ? 2 : 1);
  }

  void list_chunks(Plan& plan, Decay decay, Role role) const {
    constexpr const char* kDecays[] = {"Decay::bounded", "Decay::unbounded", "Decay::scalar"};
    const bool is_summary = role == Role::summary;
    const char* pass = is_summary                ? "Pass::summary"
                       : plan.has(intermediates) ? "Pass::intermediates"
                                                 : "Pass::outputs";
    const Ring ring = ring_of(plan, role);
    // A summary touches none of the caller's states, so all their types share one kernel.
    plan.add(chunks_variant(decay, role), {"delta_chunks", "chunks.cu"},
             device_type("Config", plan[in.head_size], kDecays[static_cast<int>(decay)],
                         in.gate_argument(plan), plan[in.dtype], plan[in.g_dtype], plan[in.beta_dtype],
                         is_summary ? DType::f32 : plan[in.state_dtype], is_summary || plan[in.value_first],
                         pass, ring.blocks, ring.stages, ring.prepare_warps));
  }

  Schedule lay_out_workspace(const Call& call, Launches& launches) const {
    const Workload workload{call[in.num_tokens],  call[in.batch],     call[in.num_sequences],
                            call[in.value_heads], call[in.head_size], can_pair(launches.plan())};
    const Split split = call.has(piece_tokens) || launches.plan().is_batch_invariant()
                            ? split_into(workload, call.values.get_or(piece_tokens, 0))
                            : choose_split(workload);
    require(split.max_pieces <= 1 << 20, "piece_tokens is ", split.piece_tokens, ", which makes ",
            split.max_pieces, " pieces; expected at most ", 1 << 20);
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
    take(schedule.first_intermediates, call.has(intermediates) ? workload.sequences : 0);
    schedule.piece_states = launches.workspace<float>(piece_state_bytes(workload, split));
    return schedule;
  }

  TensorMaps tensor_maps(const Call& call, const Launches& launches) const {
    if (!launches.plan().capabilities().has(Capability::wgmma) || call[in.num_tokens] == 0) return {};
    const auto panels_of = [&](const Tensor& field) {
      return launches.tensor_map(call[field], {1, kChunkTokens, 1, 128 / size_of(call[field].dtype)},
                                 Swizzle::bytes128);
    };
    return {panels_of(in.q), panels_of(in.k), panels_of(in.v),
            in.has_scalar_gate ? TensorMap{} : panels_of(in.g)};
  }
};

struct KdaFwd final : Fwd {
  KdaFwd()
      : Fwd(Rule::kda, "kda.fwd",
            "Kimi Delta Attention over whole sequences, in chunks on the tensor cores") {
    in.set_usual_heads(96);
    retire("guard_repeated_keys");
    python("(q, k, v, g, beta, scale, out = ..., " + kPythonRest + " -> None" + kPythonSettings);
  }
};

struct GdnFwd final : Fwd {
  GdnFwd() : Fwd(Rule::gdn, "gdn.fwd", "Gated DeltaNet over whole sequences, in chunks on the tensor cores") {
    in.set_usual_heads(32);
    python("(q, k, v, g, beta, scale, out, " + kPythonRest + " -> out" + kPythonSettings);
  }
};

const Registered<KdaFwd> kKdaFwd;
const Registered<GdnFwd> kGdnFwd;

}  // namespace
}  // namespace cukiln::delta
