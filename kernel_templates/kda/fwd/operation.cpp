#include "kda/fwd/split.hpp"
#include "kda/reference.hpp"

namespace cukiln::kda {
namespace {

struct Fwd final : Operation {
  enum Variant { kSchedule, kChain, kFirstChunks };
  /// With eight state warps, the loader and the storing warp, these fill four warpgroups.
  static constexpr i64 kMostPrepareWarps = 6;
  /// At this bound, 16 tokens decay by 2^-125.
  static constexpr double kLeastBoundedGate = -5.4;

  Sequences in{*this};
  Size num_checkpoints =
      count("num_checkpoints", "Columns of checkpoint_positions").at_most(1 << 20).optional();
  Size num_checkpoint_slots = count("num_checkpoint_slots", "Slots of checkpoints").optional();
  Size piece_tokens = integer("piece_tokens", "The longest piece of a split; 0 never splits")
                          .multiple_of(kChunkTokens)
                          .at_most(1 << 30)
                          .optional()
                          .per_call();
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

  Fwd() : Operation("kda.fwd", "Kimi Delta Attention over whole sequences, in chunks on the tensor cores") {
    couple_rows();
    retire("guard_repeated_keys");
    within({.rms = 0.006});
    in.num_tokens.usual(8192), in.batch.usual(1), in.heads.usual(96), in.has_initial.usual(true),
        in.writes_final.usual(true);
    in.dtype.one_of({DType::bf16});
    for (const Type& type : {in.g_dtype, in.beta_dtype}) type.one_of({DType::bf16, DType::f32});
    cpp("(" + kInputs +
        ", Options options{scale, lower_bound, use_qk_l2norm_in_kernel, use_gate_in_kernel, "
        "use_beta_sigmoid_in_kernel, "
        "allow_neg_eigval, state_v_first, piece_tokens}, out, " +
        kStates + ", workspace)");
    cpp("*_workspace_bytes(Inputs inputs, Options options, " + kStates + " = {})");
    python(
        "(q, k, v, g, beta, scale, out = ..., A_log, dt_bias, lower_bound, initial_state, final_state, "
        "cu_seqlens) -> None; output_final_state = None; state_dtype = None");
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
         "num_tokens=1100 heads=1 has_A_log=false output_final_state=false scale=0.5 piece_tokens=272"});
  }

  void infer(Call& call) const override {
    if (call.has(checkpoints)) call.set(in.state_dtype, call[checkpoints].dtype);
    in.infer(call);
  }

  void prepare(Plan& plan) const override {
    in.check(plan);
    require(plan[in.has_pool] || !plan.has(initial_indices), "initial_state_indices needs state_pool");
    const i64 stage_bytes =
        plan[in.head_size] * kChunkTokens * kStageTiles * size_of(DType::bf16) + kStageNoteBytes;
    // What `Shared` in stage.cuh holds beside the stages.
    const i64 other_bytes = (kMostPrepareWarps * plan[in.head_size] + 1) * size_of(DType::f32);
    const i64 stages = std::min((plan.max_shared_bytes() - other_bytes) / stage_bytes, 2 * kMostPrepareWarps);
    const i64 prepare_warps = stages >= 10 ? kMostPrepareWarps : 4;
    plan.keep(LaunchConfig{.block = round_up(plan[in.head_size] / 16 + prepare_warps + 2, 4) * 32,
                           .shared_bytes = stages * stage_bytes + other_bytes,
                           .pdl = true});

    plan.add(kSchedule, {"kda_schedule", "schedule.cu"});
    plan.add(kChain, {"kda_chain", "chain.cu"}, plan[in.head_size], plan[in.state_dtype],
             plan[in.value_first]);
    for (const bool unbounded : {false, true}) {
      if (!unbounded && in.gate_of(plan) != Gate::lower_bound) continue;
      for (const bool summary : {false, true}) {
        // A summary touches none of the caller's states, so all their types share one kernel.
        plan.add(chunks_variant(unbounded, summary), {"kda_chunks", "chunks.cu"}, plan[in.head_size],
                 in.gate_argument(plan), unbounded, plan[in.g_dtype], plan[in.beta_dtype],
                 summary ? DType::f32 : plan[in.state_dtype], summary || plan[in.value_first], summary,
                 stages, prepare_warps, plan.kept<LaunchConfig>().shared_bytes);
      }
    }
  }

  void bind(const Call& call, Launches& launches) const override {
    if (call[in.num_sequences] == 0) return;
    Problem problem = in.problem_of(call, launches);
    if (call.has(initial_indices)) problem.initial.indices = Sequences::integers_of(call[initial_indices]);
    const Checkpoints saved{Sequences::integers_of(call[positions]),
                            in.slots_of(call, checkpoints, checkpoint_indices)};
    const Schedule schedule = lay_out_workspace(call, launches);
    const TensorMaps maps = tensor_maps(call, launches);
    const bool unbounded = in.gate_of(call) != Gate::lower_bound || call[in.lower_bound] < kLeastBoundedGate;
    const auto add_pass = [&](bool summary, i64 items_per_head) {
      LaunchConfig config = launches.kept<LaunchConfig>();
      config.grid = std::min<i64>(launches.sm_count(), items_per_head * call[in.value_heads]);
      launches.add(chunks_variant(unbounded, summary), config, maps, problem, saved, schedule);
    };

    launches.add(kSchedule, {.grid = 1, .block = kScheduleThreads}, problem, schedule);
    add_pass(true, i64{2} * schedule.max_pieces);
    launches.add(
        kChain,
        {.grid = schedule.max_split_sequences * call[in.value_heads] * call[in.head_size] / kChainRows,
         .block = call[in.head_size] / 16 * 32,
         .pdl = true},
        problem, schedule);
    add_pass(false, call[in.num_sequences] + schedule.max_pieces);
  }

  void derive(Values& values) const override {
    in.derive(values);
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
    for_each_recurrence(in, call, [&](Recurrence& recurrence) {
      recurrence.read(call[call[in.has_pool] ? in.state_pool : in.initial_state],
                      recurrence.entry(call[call.has(initial_indices) ? initial_indices : in.state_indices]));
      for (i64 position = 0; position <= recurrence.length(); ++position) {
        for (i64 column = 0; column < call[num_checkpoints]; ++column) {
          if (recurrence.entry(call[positions], column) != position) continue;
          recurrence.write(call[checkpoints], recurrence.entry(call[checkpoint_indices], column));
        }
        if (position < recurrence.length()) recurrence.step(position);
      }
      recurrence.write(call[call[in.has_pool] ? in.state_pool : in.final_state],
                       recurrence.entry(call[in.state_indices]));
    });
  }

  Cost cost(const Call& call) const override { return in.cost(call); }

  static int chunks_variant(bool unbounded, bool summary) {
    return kFirstChunks + (unbounded ? 2 : 0) + (summary ? 1 : 0);
  }

  Schedule lay_out_workspace(const Call& call, Launches& launches) const {
    const Workload workload{call[in.num_tokens], call[in.batch], call[in.num_sequences], call[in.value_heads],
                            call[in.head_size]};
    const Split split =
        call.has(piece_tokens) ? split_into(workload, call[piece_tokens]) : choose_split(workload);
    require(split.max_pieces <= 1 << 20, "piece_tokens is ", split.piece_tokens, ", which makes ",
            split.max_pieces, " pieces; expected at most ", 1 << 20);
    const auto take = [&]<class T>(T*& slice, i64 count) {
      slice = launches.workspace<T>(count * i64{sizeof(T)});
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

  TensorMaps tensor_maps(const Call& call, const Launches& launches) const {
    if (!launches.plan().capabilities().has(Capability::wgmma) || call[in.num_tokens] == 0) return {};
    const auto panels_of = [&](const Tensor& field) {
      return launches.tensor_map(call[field], {1, kChunkTokens, 1, 128 / size_of(call[field].dtype)},
                                 Swizzle::bytes128);
    };
    return {panels_of(in.q), panels_of(in.k), panels_of(in.v), panels_of(in.g)};
  }
};

const Registered<Fwd> kFwd;

}  // namespace
}  // namespace cukiln::kda
