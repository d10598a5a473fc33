// The description of a linear layer's whole step, for both rules.
#pragma once

#include "common/filters.hpp"
#include "delta/sequences.hpp"

namespace cukiln::delta {

struct FusedDecode : Operation {
  enum Variant { kWholeHeads, kHalfHeads };
  /// The largest that every GPU with clusters can launch.
  static constexpr i64 kMostClusterBlocks = 8;

  FusedDecode(Rule rule, const char* name, const char* summary);

  void infer(Call& call) const override;
  void prepare(Plan& plan) const override;
  void bind(const Call& call, Launches& launches) const override;
  void derive(Values& values) const override;
  void generate(const Call& call, host::Random& random) const override;
  void reference(const Call& call) const override;
  host::Tolerance tolerance(const Values& values, const TensorInfo& tensor) const override;
  Cost cost(const Call& call) const override;

  static Rows rows_of(const TensorView& view) {
    return {view.data, view.strides[0], view.strides[1], view.strides[2]};
  }
  /// Whether the blocks of all the value heads that share a key head can be one cluster.
  bool fits_cluster(const Plan& plan, i64 blocks_of_head) const;
  Problem problem_of(const Call& call, const Launches& launches) const;
  Type floats(const char* name, const char* doc) {
    return inferred<DType>(name, doc).one_of({DType::bf16, DType::f16, DType::f32}).defaults_to(DType::bf16);
  }
  Type integers(const char* name, const char* doc) {
    return inferred<DType>(name, doc).one_of({DType::i32, DType::i64}).defaults_to(DType::i32).per_call();
  }

  bool has_scalar_gate;
  Size batch = count("batch", "Rows of the batch").at_most(1 << 20).usual(128);
  Size num_tokens = count("num_tokens", "Tokens in each row of the batch").at_most(1 << 30).usual(1);
  Size num_sequences = count("num_sequences", "Sequences, packed or not").at_most(1 << 20).usual(1);
  Size num_slots = count("num_slots", "Slots of both pools").optional();
  Size index_columns =
      count("index_columns", "Columns of state_indices, with drafts").at_most(1 << 20).optional();
  Size conv_columns = count("conv_columns", "Columns of a convolution's state").at_most(1 << 16).optional();
  Size heads =
      size("heads", "Heads of q and k").at_most(Sequences::kMaxHeads).usual(has_scalar_gate ? 16 : 32);
  Size value_heads = size("value_heads", "Heads of v, a multiple of heads")
                         .at_most(Sequences::kMaxHeads)
                         .derived(has_scalar_gate ? 2 * heads : Formula(heads));
  Size head_size = size("head_size", "Channels of a head").one_of({64, 128}).usual(128);
  Size channels = size("channels", "Of q, k and v together").derived((2 * heads + value_heads) * head_size);
  Size width = filter_width(*this);
  Type dtype = floats("dtype", "The dtype of x, gate and out");
  Type g_dtype = floats("g_dtype", "The dtype of g");
  Type beta_dtype = floats("beta_dtype", "The dtype of beta");
  Type conv_dtype = floats("conv_weight_dtype", "The dtype of conv_weight and conv_bias");
  Type norm_dtype = floats("norm_weight_dtype", "The dtype of norm_weight");
  Type conv_state_dtype =
      inferred<DType>("conv_state_dtype", "The dtype of conv_pool: that of x, or f32").derived(dtype);
  Type state_dtype = dtypes("state_dtype", "The dtype of state_pool", {DType::f32, DType::bf16});
  Type offset_dtype = integers("offset_dtype", "The dtype of cu_seqlens");
  Type index_dtype = integers("index_dtype", "The dtype of slots and counts");
  Real scale = real("scale", "Multiplies q; head_size^-1/2 if absent").optional();
  Real lower_bound = real("lower_bound", "The least log of a decay; softplus gate if absent").optional();
  Real eps =
      real("eps", "Added to the mean square of a head's outputs").defaults_to(has_scalar_gate ? 1e-6 : 1e-5);
  Field<Activation> activation = option<Activation>("activation", "Of gate")
                                     .defaults_to(has_scalar_gate ? Activation::silu : Activation::sigmoid);
  Size padding_slot =
      integer("padding_slot", "A slot that stands for none, as negative ones do").optional().per_call();
  Flag doubles_beta = flag("allow_neg_eigval", "Double the sigmoid of beta");
  Flag value_first = flag("state_v_first", "States are (value, key), not (key, value)", true);
  Flag has_lower_bound = presence("has_lower_bound", lower_bound);
  Flag has_drafts =
      inferred<bool>("has_drafts", "Whether state_indices has a slot for each token").defaults_to(false);
  Size head_blocks = tunable("head_blocks", "Blocks for each value head, where clusters allow", {1, 2});

  Tensor x =
      input("x", "q, k and v side by side, before the convolution", dtype, {batch, num_tokens, channels})
          .any_row_stride();
  Tensor g = has_scalar_gate
                 ? input("g", "Gates", g_dtype, {batch, num_tokens, value_heads}).any_strides()
                 : input("g", "Gates", g_dtype, {batch, num_tokens, value_heads, head_size}).any_row_stride();
  Tensor beta = input("beta", "Write strengths", beta_dtype, {batch, num_tokens, value_heads}).any_strides();
  Tensor gate =
      input("gate", "The norm's gate", dtype, {batch, num_tokens, value_heads, head_size}).any_row_stride();
  Tensor conv_weight =
      input("conv_weight", "Filters, which SiLU follows", conv_dtype, {channels, width}).normal(0, 0.5);
  Tensor conv_bias = input("conv_bias", "Added before SiLU", conv_dtype, {channels}).optional();
  Tensor norm_weight = input("norm_weight", "A gain for each channel of a head", norm_dtype, {head_size})
                           .optional()
                           .usually_given();
  Tensor a_log = input("A_log", "The logarithm of each value head's gate slope", DType::f32, {value_heads})
                     .optional()
                     .usually_given()
                     .uniform(0, 1);
  Tensor dt_bias = input("dt_bias", "Added to g", DType::f32,
                         has_scalar_gate ? Shape{value_heads} : Shape{value_heads, head_size})
                       .optional()
                       .usually_given()
                       .uniform(-6, 1);
  Tensor cu_seqlens = input("cu_seqlens", "Where each packed sequence begins, and the last ends",
                            offset_dtype, {num_sequences + 1})
                          .any_strides()
                          .optional();
  Tensor state_pool = inout("state_pool", "The recurrence's states by slot", state_dtype,
                            {num_slots, value_heads, head_size, head_size})
                          .any_stride(0)
                          .aligned(16);
  Tensor conv_pool = inout("conv_pool", "The convolution's states by slot", conv_state_dtype,
                           {num_slots, channels, conv_columns})
                         .any_strides();
  Tensor state_indices =
      input("state_indices", "Each sequence's slot in both pools", index_dtype, {num_sequences})
          .any_strides()
          .or_when(has_drafts, index_dtype, {num_sequences, index_columns})
          .any_row_stride();
  Tensor accepted = input("num_accepted_tokens", "One more than the column of state_indices to read",
                          index_dtype, {num_sequences})
                        .any_strides()
                        .optional()
                        .integers(1, or_else(index_columns, 1) + 1);
  Tensor out = output("out", "Normalised outputs", gate).any_row_stride();
};

}  // namespace cukiln::delta
