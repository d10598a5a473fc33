#include "delta/fwd/scan.hpp"
#include "delta/reference.hpp"

namespace cukiln::delta {
namespace {

struct Fwd : Operation {
  Sequences in;
  Size num_checkpoints =
      count("num_checkpoints", "Columns of checkpoint_positions").at_most(1 << 20).optional();
  Size num_checkpoint_slots = count("num_checkpoint_slots", "Slots of checkpoints").optional();
  ScanSettings settings{in};
  Size num_intermediates =
      count("num_intermediate_states", "Those of intermediate_states for a row of the batch").optional();
  Size intermediate_tokens = integer("intermediate_tokens", "Tokens from one intermediate state to the next")
                                 .multiple_of(kChunkTokens)
                                 .between(kChunkTokens, 1 << 30)
                                 .defaults_to(64)
                                 .per_call();
  Size num_stretches = count("num_stretches", "Records of saved").optional();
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
  Tensor saved = inout("saved", "Gets what spares bwd a forward pass", in.dtype, in.records(num_stretches))
                     .aligned(16)
                     .optional();

  Fwd(Rule rule, const char* name, const char* summary) : Operation(name, summary), in(*this, rule) {
    couple_rows();
    in.out.may_be(in.v);
    within({.rms = 0.006});
    in.num_tokens.usual(8192), in.batch.usual(1), in.has_initial.usual(true), in.writes_final.usual(true);
    Scan::limit_dtypes(in);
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
    Scan::check_saved(in, call, saved);
    if (!call.has(intermediates) || call.has(in.cu_seqlens)) return;
    const i64 needed = ceil_div(call[in.num_tokens], std::max<i64>(call[intermediate_tokens], 1));
    require(call.ranked(intermediates, 5).shape[1] >= needed, "intermediate_states has room for ",
            call[intermediates].shape[1], " states; expected at least ", needed);
  }

  void prepare(Plan& plan) const override {
    in.check(plan);
    require(plan[in.has_pool] || !plan.has(initial_indices), "initial_state_indices needs state_pool");
    require(!plan.has(saved) || !(plan.has(checkpoints) || plan.has(intermediates)),
            "saved excludes checkpoints and intermediate_states");
    scan_of(plan).list(plan);
  }

  void bind(const Call& call, Launches& launches) const override {
    Problem problem = in.problem_of(call, launches);
    if (call.has(initial_indices)) problem.initial.indices = Sequences::integers_of(call[initial_indices]);
    const Intermediates kept{call.data(call.has(saved) ? saved : intermediates), call[num_intermediates],
                             call.narrow(intermediate_tokens)};
    scan_of(launches.plan())
        .bind(call, launches, settings, problem, call[in.v], kept,
              {Sequences::integers_of(call[positions]), in.slots_of(call, checkpoints, checkpoint_indices)});
  }

  void derive(Values& values) const override {
    in.derive(values);
    if (values[saved.given()])
      values.set(num_stretches,
                 values.get_or(num_stretches, Scan::stretches(in, values, values[in.is_packed])));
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

  void erase_unspecified(const Call& call) const override {
    if (call.has(saved)) host::Random::fill(call[saved], [] { return 0.0; });
  }

  Scan scan_of(const Plan& plan) const {
    const Scan::Kind kind = plan.has(saved)           ? Scan::Kind::saving
                            : plan.has(intermediates) ? Scan::Kind::intermediates
                                                      : Scan::Kind::outputs;
    return {in, kind, plan[in.state_dtype], plan[in.value_first], !in.has_scalar_gate};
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
