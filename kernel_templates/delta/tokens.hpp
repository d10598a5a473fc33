// What every operation of both delta rules takes: the tokens, and how they are activated.
#pragma once

#include "common/describing.hpp"
#include "delta/arguments.cuh"

namespace cukiln::delta {

/// For signatures.
inline const std::string kInputs = "Inputs inputs{q, k, v, g, beta, A_log, dt_bias, cu_seqlens}";

/// Kimi Delta Attention has a gate for each channel, and Gated DeltaNet one for each head.
enum class Rule { kda, gdn };

struct Tokens {
  Tokens(Operation& owner, Rule rule) : op(owner), has_scalar_gate(rule == Rule::gdn) {}

  static constexpr i64 kMaxHeads = 256;

  /// By the owner's constructor.
  void set_usual_heads(i64 count) const;
  void infer(Call& call) const;
  void check(const Plan& plan) const;
  void derive(Values& values) const;
  /// After the usual draws.
  void generate(const Call& call, host::Random& random) const;

  /// Without outputs or states.
  Problem problem_of(const Call& call, const Launches& launches) const;
  Gate gate_of(const Values& values) const;
  const char* gate_argument(const Plan& plan) const;
  static Integers integers_of(const TensorView& table);
  static Rows rows_of(const TensorView& view) {
    return {view.data, view.strides[0], view.strides[1], view.strides[2]};
  }

  Shape states(const Formula& slots) const { return {slots, value_heads, head_size, head_size}; }
  /// Of what training saves.
  Shape records(const Formula& count) const {
    return {count, value_heads, head_size + kStretchTokens, head_size};
  }
  Tensor by_token(const char* name, const char* doc, const Type& type, const Size& head_count) const {
    return op.input(name, doc, type, {batch, num_tokens, head_count, head_size}).any_row_stride().aligned(16);
  }
  Type integer_dtype(const char* name, const char* doc, DType usual) const {
    return op.inferred<DType>(name, doc).one_of({DType::i32, DType::i64}).defaults_to(usual).per_call();
  }

  Operation& op;
  bool has_scalar_gate;
  Size num_tokens = op.count("num_tokens", "Tokens in each row of the batch").at_most(1 << 30);
  Size batch = op.count("batch", "Rows of the batch").at_most(1 << 20);
  Size num_sequences = op.count("num_sequences", "Sequences, packed or not").at_most(1 << 20).usual(1);
  Size heads = op.size("heads", "Heads of q and k").at_most(kMaxHeads);
  Size value_heads =
      op.size("value_heads", "Heads of v, a multiple of heads").at_most(kMaxHeads).derived(heads);
  Size head_size = op.size("head_size", "Channels of a head").one_of({64, 128}).usual(128);
  Type dtype = op.inferred<DType>("dtype", "The dtype of q, k, v and out").defaults_to(DType::bf16);
  Type g_dtype = op.inferred<DType>("g_dtype", "The dtype of g").defaults_to(DType::bf16);
  Type beta_dtype = op.inferred<DType>("beta_dtype", "The dtype of beta").defaults_to(DType::bf16);
  Type offset_dtype = integer_dtype("offset_dtype", "The dtype of cu_seqlens", DType::i64);
  Real scale = op.real("scale", "Multiplies q; head_size^-1/2 if absent").optional();
  Real lower_bound = op.real("lower_bound", "The least log of a decay; softplus gate if absent").optional();
  Flag normalises = op.flag("use_qk_l2norm_in_kernel", "Normalise q and k", true);
  Flag activates_gate = op.flag("use_gate_in_kernel", "Activate g; if not, it is the log of the decay", true);
  Flag activates_beta = op.flag("use_beta_sigmoid_in_kernel", "Take the sigmoid of beta", true);
  Flag doubles_beta = op.flag("allow_neg_eigval", "Double the sigmoid of beta");
  Flag has_lower_bound = op.presence("has_lower_bound", lower_bound);

  Tensor q = by_token("q", "Queries", dtype, heads);
  Tensor k = by_token("k", "Keys", dtype, heads);
  Tensor v = by_token("v", "Values", dtype, value_heads);
  Tensor g = has_scalar_gate ? op.input("g", "Gates", g_dtype, {batch, num_tokens, value_heads}).any_strides()
                             : by_token("g", "Gates", g_dtype, value_heads);
  Tensor beta =
      op.input("beta", "Write strengths", beta_dtype, {batch, num_tokens, value_heads}).any_strides();
  // Some channels forget within a token and others remember for thousands, so that every term counts.
  Tensor a_log = op.input("A_log", "The logarithm of each value head's gate slope", DType::f32, {value_heads})
                     .optional()
                     .usually_given()
                     .uniform(0, 1);
  Tensor dt_bias = op.input("dt_bias", "Added to g", DType::f32,
                            has_scalar_gate ? Shape{value_heads} : Shape{value_heads, head_size})
                       .optional()
                       .usually_given()
                       .uniform(-6, 1);
  Tensor cu_seqlens = op.input("cu_seqlens", "Where each packed sequence begins, and the last ends",
                               offset_dtype, {num_sequences + 1})
                          .any_strides()
                          .optional();
  Flag has_a_log = a_log.given(), has_dt_bias = dt_bias.given(), is_packed = cu_seqlens.given();
};

}  // namespace cukiln::delta
