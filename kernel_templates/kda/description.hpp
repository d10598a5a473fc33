// What the descriptions of kda.fwd and kda.decode share: their inputs, activations and states.
#pragma once

#include <cukiln/detail/dispatch.hpp>
#include <cukiln/ops/kda.hpp>

#include "kda/arguments.cuh"

namespace cukiln::kda {

class Description : public detail::Operation {
 public:
  template <class T>
  using Field = detail::Field<T>;
  using Size = Field<std::int64_t>;
  using TensorField = detail::TensorField;

  TensorField q = input("q", "Queries, (batch, num_tokens, heads, head_size)");
  TensorField k = input("k", "Keys, like q");
  TensorField v = input("v", "Values, (batch, num_tokens, value_heads, head_size)");
  TensorField g = input("g", "Gates, like v");
  TensorField beta = input("beta", "Write strengths, (batch, num_tokens, value_heads)");
  TensorField a_log = input("A_log", "The logarithm of each value head's gate slope").optional();
  TensorField dt_bias = input("dt_bias", "Added to g, (value_heads, head_size)").optional();
  TensorField cu_seqlens =
      input("cu_seqlens", "Where each packed sequence begins, and the last ends").optional();
  TensorField initial_state = input("initial_state", "Each sequence's state; zero if absent").optional();
  TensorField state_indices = input("state_indices", "Each sequence's slot in state_pool").optional();
  TensorField state_pool = inout("state_pool", "States by slot, updated in place").optional();
  TensorField out = output("out", "Outputs, like v").may_be(v);
  TensorField final_state =
      output("final_state", "Each sequence's state after its last token").optional().may_be(initial_state);

  Size num_tokens = count("num_tokens", "Tokens in each row of the batch").at_most(1 << 30);
  Size batch = count("batch", "Rows of the batch").at_most(1 << 20);
  Size num_sequences = count("num_sequences", "Sequences, packed or not").at_most(1 << 20).usual(1);
  Size num_slots = count("num_slots", "Slots of state_pool").optional();
  Size heads = size("heads", "Heads of q and k").at_most(kMaxHeads);
  Size value_heads = size("value_heads", "Heads of v, a multiple of heads").at_most(kMaxHeads);
  Size head_size = size("head_size", "Channels of a head").one_of({64, 128}).usual(128);
  Field<DType> dtype = inferred<DType>("dtype", "The dtype of q, k, v and out").defaults_to(DType::bf16);
  Field<DType> g_dtype = inferred<DType>("g_dtype", "The dtype of g").defaults_to(DType::bf16);
  Field<DType> beta_dtype = inferred<DType>("beta_dtype", "The dtype of beta").defaults_to(DType::bf16);
  Field<DType> offset_dtype = integer_dtype("offset_dtype", "The dtype of cu_seqlens", DType::i64);
  Field<DType> index_dtype = integer_dtype("index_dtype", "The dtype of slots and positions", DType::i32);
  Field<DType> state_dtype = option<DType>("state_dtype", "The dtype of states; that of any given one wins")
                                 .one_of({DType::f32, DType::bf16})
                                 .defaults_to(DType::f32);
  Field<double> scale = option<double>("scale", "Multiplies q; head_size^-1/2 if absent").optional();
  Field<double> lower_bound =
      option<double>("lower_bound", "The least log of a decay; softplus gate if absent").optional().usual(-5);
  Size padding_slot = option<std::int64_t>("padding_slot", "A slot that stands for none, as negative ones do")
                          .optional()
                          .per_call();
  Field<bool> normalises = switch_on("use_qk_l2norm_in_kernel", "Normalise q and k");
  Field<bool> activates_gate =
      switch_on("use_gate_in_kernel", "Activate g; if not, it is the log of the decay");
  Field<bool> activates_beta = switch_on("use_beta_sigmoid_in_kernel", "Take the sigmoid of beta");
  Field<bool> doubles_beta = flag("allow_neg_eigval", "Double the sigmoid of beta");
  Field<bool> value_first = switch_on("state_v_first", "States are (value, key), not (key, value)");
  Field<bool> writes_final = flag("output_final_state", "Write final_state");
  Field<bool> has_lower_bound = presence("has_lower_bound", lower_bound);
  Field<bool> has_a_log = presence("has_A_log", a_log);
  Field<bool> has_dt_bias = presence("has_dt_bias", dt_bias);
  Field<bool> is_packed = presence("has_cu_seqlens", cu_seqlens);
  Field<bool> has_initial = presence("has_initial_state", initial_state);
  Field<bool> has_pool = presence("has_state_pool", state_pool);
  Field<bool> has_indices = presence("has_state_indices", state_indices);

  void infer(detail::Call& call) const override;
  void layout(detail::Layouts& layouts) const override;
  void derive(detail::Values& values) const override;
  void generate(const detail::Call& call, host::Random& random) const override;
  detail::Cost cost(const detail::Call& call) const override;

  void set_arguments(detail::Call& call, const Inputs& inputs, const Options& options,
                     const States& states) const;
  Problem problem_of(const detail::Call& call, const detail::Launches& launches) const;
  Gate gate_of(const detail::Values& values) const;

 protected:
  static constexpr std::int64_t kMaxHeads = 256;

  Description(const char* name, const char* summary);

  /// The part of `prepare` that both operations need.
  void check(const detail::Plan& plan) const;
  const char* gate_argument(const detail::Plan& plan) const;
  /// States a tensor of this many states.
  void set_states(detail::Layouts& layouts, const TensorField& field, detail::Extent slots) const;

  static Integers integers_of(const TensorView& table);
  Slots slots_of(const detail::Call& call, const TensorField& states, const TensorField& indices) const;
  /// Fills a table with different slots, and now and then -1.
  static void fill_slots(const TensorView& table, std::int64_t slots, host::Random& random);

 private:
  Field<bool> switch_on(const char* name, const char* doc) { return flag(name, doc).defaults_to(true); }
  Field<DType> integer_dtype(const char* name, const char* doc, DType usual) {
    return inferred<DType>(name, doc).one_of({DType::i32, DType::i64}).defaults_to(usual).per_call();
  }
};

}  // namespace cukiln::kda
