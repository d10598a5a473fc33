#include <algorithm>

#include "kda/reference.hpp"
#include "kda/split.hpp"

namespace cukiln::kda {
namespace {

using namespace detail;

constexpr std::int64_t kMostPrepareWarps = 6;

/// The host's side of `TensorMaps` in kda/loader.cuh.
struct TensorMapsArgument {
  TensorMap q, k, v, g;
};

class Fwd final : public Description {
 public:
  Fwd() : Description("kda.fwd", "Kimi Delta Attention over whole sequences, in chunks on the tensor cores") {
    retire("guard_repeated_keys");
    num_tokens.usual(8192);
    batch.usual(1);
    heads.usual(96);
    dtype.one_of({DType::bf16});
    g_dtype.one_of({DType::bf16, DType::f32});
    beta_dtype.one_of({DType::bf16, DType::f32});
    has_initial.usual(true);
    writes_final.usual(true);
  }

  TensorField initial_indices =
      input("initial_state_indices", "The slots to read, if not state_indices").optional();
  TensorField positions = input("checkpoint_positions", "After how many tokens to save a state").optional();
  TensorField checkpoint_indices =
      input("checkpoint_indices", "The slot for each of those states").optional();
  TensorField checkpoints =
      inout("checkpoints", "Saved states by slot; may be state_pool").optional().may_be(state_pool);

  Size num_checkpoints =
      count("num_checkpoints", "Columns of checkpoint_positions").at_most(1 << 20).optional();
  Size num_checkpoint_slots = count("num_checkpoint_slots", "Slots of checkpoints").optional();
  Size piece_tokens = option<std::int64_t>("piece_tokens", "The longest piece of a split; 0 never splits")
                          .multiple_of(kChunkTokens)
                          .at_most(1 << 30)
                          .optional()
                          .per_call();
  Field<bool> has_initial_indices = presence("has_initial_state_indices", initial_indices);
  Field<bool> has_checkpoints = presence("has_checkpoints", checkpoints);

  void infer(Call& call) const override {
    if (call.has(checkpoints)) {
      call.set(num_checkpoint_slots, call.ranked(checkpoints, 4).shape[0]);
      call.set(num_checkpoints, call.ranked(positions, 2).shape[1]);
      call.set(state_dtype, call[checkpoints].dtype);
      call.set(index_dtype, call[positions].dtype);
    }
    Description::infer(call);
  }

  void layout(Layouts& layouts) const override {
    Description::layout(layouts);
    const Extent sequences = layouts.extent(num_sequences);
    if (layouts[has_initial_indices])
      layouts.set(initial_indices, layouts[index_dtype], {sequences}).any_strides();
    if (!layouts[has_checkpoints]) return;
    set_states(layouts, checkpoints, layouts.extent(num_checkpoint_slots));
    for (const TensorField& table : {positions, checkpoint_indices}) {
      layouts.set(table, layouts[index_dtype], {sequences, layouts.extent(num_checkpoints)}).any_row_stride();
    }
  }

  void prepare(Plan& plan) const override {
    check(plan);
    require(plan[has_pool] || !plan[has_initial_indices], "initial_state_indices needs state_pool");
    const std::int64_t stage_bytes =
        plan[head_size] * kChunkTokens * kStageTiles * size_of(DType::bf16) + kStageNoteBytes;
    // What `Shared` in kda/stage.cuh holds beside the stages.
    const std::int64_t other_bytes = (kMostPrepareWarps * plan[head_size] + 1) * size_of(DType::f32);
    const std::int64_t stages =
        std::min((plan.max_shared_bytes() - other_bytes) / stage_bytes, 2 * kMostPrepareWarps);
    const std::int64_t prepare_warps = stages >= 10 ? kMostPrepareWarps : 4;
    plan.keep(LaunchConfig{.block = round_up(plan[head_size] / 16 + prepare_warps + 2, 4) * 32,
                           .shared_bytes = stages * stage_bytes + other_bytes,
                           .pdl = true});

    plan.add(kSchedule, "kda/schedule.cu", "kda_schedule");
    plan.add(kChain, "kda/chain.cu", "kda_chain", plan[head_size], plan[state_dtype], plan[value_first]);
    for (const bool unbounded : {false, true}) {
      if (!unbounded && gate_of(plan.values()) != Gate::lower_bound) continue;
      for (const bool summary : {false, true}) {
        // A summary touches none of the caller's states, so all their types share one kernel.
        plan.add(chunks_variant(unbounded, summary), "kda/chunks.cu", "kda_chunks", plan[head_size],
                 gate_argument(plan), unbounded, plan[g_dtype], plan[beta_dtype],
                 summary ? DType::f32 : plan[state_dtype], summary || plan[value_first], summary, stages,
                 prepare_warps);
      }
    }
  }

  void bind(const Call& call, Launches& launches) const override {
    if (call[num_sequences] == 0) return;
    Problem problem = problem_of(call, launches);
    if (call[has_initial_indices]) problem.initial.indices = integers_of(call[initial_indices]);
    const Checkpoints saved{integers_of(call[positions]), slots_of(call, checkpoints, checkpoint_indices)};
    const Schedule schedule = lay_out_workspace(call, launches);
    const TensorMapsArgument maps = tensor_maps(call, launches);
    const bool unbounded = gate_of(call.values) != Gate::lower_bound || call[lower_bound] < kLeastBoundedGate;
    const auto add_pass = [&](bool summary, std::int64_t items_per_head) {
      LaunchConfig config = launches.plan().kept<LaunchConfig>();
      config.grid = std::min<std::int64_t>(launches.sm_count(), items_per_head * call[value_heads]);
      launches.add(chunks_variant(unbounded, summary), config, maps, problem, saved, schedule);
    };

    launches.add(kSchedule, {.grid = 1, .block = kScheduleThreads}, problem, schedule);
    add_pass(true, std::int64_t{2} * schedule.max_pieces);
    launches.add(kChain,
                 {.grid = schedule.max_split_sequences * call[value_heads] * call[head_size] / kChainRows,
                  .block = call[head_size] / 16 * 32,
                  .pdl = true},
                 problem, schedule);
    add_pass(false, call[num_sequences] + schedule.max_pieces);
  }

  void derive(Values& values) const override {
    Description::derive(values);
    if (!values[has_checkpoints]) return;
    values.set(num_checkpoints, values.get_or(num_checkpoints, 3));
    values.set(num_checkpoint_slots,
               values.get_or(num_checkpoint_slots, values[num_sequences] * values[num_checkpoints] + 1));
  }

  void generate(const Call& call, host::Random& random) const override {
    Description::generate(call, random);
    if (call[has_initial_indices]) {
      // Sequences may not read what another writes, so each has its own slot or none.
      host::copy(call[state_indices], call[initial_indices]);
      if (call[num_sequences] > 0) host::Elements(call[initial_indices]).set(-1, 0);
    }
    if (!call[has_checkpoints]) return;
    const std::int64_t mean_length =
        call[batch] * call[num_tokens] / std::max<std::int64_t>(call[num_sequences], 1);
    random.fill_integers(call[positions], -1, mean_length + 2);
    fill_slots(call[checkpoint_indices], call[num_checkpoint_slots], random);
  }

  void reference(const Call& call) const override {
    for_each_recurrence(*this, call, [&](Recurrence& recurrence) {
      recurrence.read(call[call[has_pool] ? state_pool : initial_state],
                      recurrence.entry(call[call[has_initial_indices] ? initial_indices : state_indices]));
      for (std::int64_t position = 0; position <= recurrence.length(); ++position) {
        for (std::int64_t column = 0; column < call[num_checkpoints]; ++column) {
          if (recurrence.entry(call[positions], column) != position) continue;
          recurrence.write(call[checkpoints], recurrence.entry(call[checkpoint_indices], column));
        }
        if (position < recurrence.length()) recurrence.step(position);
      }
      recurrence.write(call[call[has_pool] ? state_pool : final_state],
                       recurrence.entry(call[state_indices]));
    });
  }

  host::Tolerance tolerance(const Values& /*values*/, const TensorInfo& /*tensor*/) const override {
    return {.rms = 0.006};
  }

  std::vector<std::string> examples() const override {
    return {
        "num_tokens=150 batch=2 heads=2",
        "num_tokens=700 heads=1 value_heads=2 has_cu_seqlens=true num_sequences=5 offset_dtype=i32 "
        "piece_tokens=48 "
        "has_state_pool=true has_initial_state_indices=true has_checkpoints=true lower_bound=-20",
        "num_tokens=300 batch=2 heads=3 head_size=64 lower_bound=none state_dtype=bf16 state_v_first=false "
        "allow_neg_eigval=true piece_tokens=64",
        "num_tokens=400 heads=2 has_cu_seqlens=true num_sequences=9 use_gate_in_kernel=false g_dtype=f32 "
        "use_beta_sigmoid_in_kernel=false beta_dtype=f32 use_qk_l2norm_in_kernel=false state_v_first=false "
        "has_initial_state=false piece_tokens=16",
        "num_tokens=1100 heads=1 has_A_log=false output_final_state=false scale=0.5 piece_tokens=272",
    };
  }

 private:
  enum Variant { kSchedule, kChain, kFirstChunks };
  /// At this bound, 16 tokens decay by 2^-125.
  static constexpr double kLeastBoundedGate = -5.4;

  static int chunks_variant(bool unbounded, bool summary) {
    return kFirstChunks + (unbounded ? 2 : 0) + (summary ? 1 : 0);
  }

  Schedule lay_out_workspace(const Call& call, Launches& launches) const {
    const Workload workload{call[num_tokens], call[batch], call[num_sequences], call[value_heads],
                            call[head_size]};
    const Split split =
        call.values.has(piece_tokens) ? split_into(workload, call[piece_tokens]) : choose_split(workload);
    require(split.max_pieces <= 1 << 20, "piece_tokens is ", split.piece_tokens, ", which makes ",
            split.max_pieces, " pieces; expected at most ", 1 << 20);
    const auto take = [&]<class T>(T*& slice, std::int64_t count) {
      slice = launches.workspace<T>(count * std::int64_t{sizeof(T)});
    };
    Schedule schedule{.piece_tokens = static_cast<int>(split.piece_tokens),
                      .max_pieces = static_cast<int>(split.max_pieces),
                      .max_split_sequences = static_cast<int>(split.max_split_sequences)};
    take(schedule.counters, 1);
    take(schedule.output_segments, workload.sequences + split.max_pieces);
    take(schedule.summary_segments, split.max_pieces);
    take(schedule.split_sequences, split.max_split_sequences);
    schedule.piece_states = launches.workspace<float>(piece_state_bytes(workload, split));
    return schedule;
  }

  TensorMapsArgument tensor_maps(const Call& call, const Launches& launches) const {
    if (!launches.plan().has_wgmma() || call[num_tokens] == 0) return {};
    const auto panels_of = [&](const TensorField& field) {
      return launches.tensor_map(call[field], {1, kChunkTokens, 1, 128 / size_of(call[field].dtype)},
                                 Swizzle::bytes128);
    };
    return {panels_of(q), panels_of(k), panels_of(v), panels_of(g)};
  }
};

const Registration kFwd = registration<Fwd>();

void set_fwd_arguments(Call& call, const Inputs& inputs, const Options& options, const States& states) {
  const auto& op = described<Fwd>();
  require(!states.num_accepted_tokens, "kda.fwd: num_accepted_tokens is for kda.decode");
  op.set_arguments(call, inputs, options, states);
  call.values.set_if(op.piece_tokens, options.piece_tokens);
  call.set(op.initial_indices, states.initial_state_indices);
  call.set(op.checkpoints, states.checkpoints);
  call.set(op.positions, states.checkpoint_positions);
  call.set(op.checkpoint_indices, states.checkpoint_indices);
}

}  // namespace

std::size_t fwd_workspace_bytes(Runtime& runtime, Stream stream, const Inputs& inputs, const Options& options,
                                const States& states) {
  Call call(described<Fwd>());
  set_fwd_arguments(call, inputs, options, states);
  return PreparedCall(runtime, stream, call).workspace_bytes();
}

void fwd(Runtime& runtime, Stream stream, const Inputs& inputs, const Options& options, const TensorView& out,
         const States& states, Workspace workspace) {
  Call call(described<Fwd>());
  set_fwd_arguments(call, inputs, options, states);
  call.set(described<Fwd>().out, out);
  call.workspace = workspace;
  run(runtime, stream, call);
}

}  // namespace cukiln::kda
