// What the three operations share on the host.
#pragma once

#include "common/filters.hpp"
#include "conv/arguments.cuh"

namespace cukiln::conv {

/// The inputs that every pass has.
struct Inputs {
  explicit Inputs(Operation& owner) : op(owner) {}

  /// `states` are those that may show their dtype and columns.
  void infer(Call& call, std::initializer_list<Tensor> states) const;
  void check(const Plan& plan) const;
  void derive(Values& values) const;
  /// After the usual draws.
  void generate(const Call& call, host::Random& random) const;
  host::Tolerance tolerance(const Values& values, const TensorInfo& tensor) const;

  Convolution convolution_of(const Call& call, const Launches& launches) const;
  HostFilter filter_of(const Call& call) const {
    return {call[x], call[weight], call[bias], call.has(activation)};
  }
  TokenRange range_of(const Call& call, i64 sequence) const {
    return {call[cu_seqlens], call[num_tokens], sequence};
  }

  /// The channels of a run, or 1 if a token is no multiple of 16 bytes.
  i64 run_channels(const Plan& plan) const;
  /// The device's `Run`.
  std::string run_type(const Plan& plan, i64 run) const;
  /// Whether the weights and these tensors of tokens can be read in runs.
  bool allows_runs(const Call& call, i64 run, std::initializer_list<Tensor> tensors) const;

  Shape states(const Formula& slots) const { return {slots, channels, state_columns}; }
  Type floats(const char* name, const char* doc) const {
    return op.dtypes(name, doc, {DType::bf16, DType::f16, DType::f32});
  }
  Type integers(const char* name, const char* doc) const {
    return op.inferred<DType>(name, doc).one_of({DType::i32, DType::i64}).defaults_to(DType::i32).per_call();
  }

  Operation& op;
  Size num_tokens = op.count("num_tokens", "Tokens in each row of the batch").at_most(1 << 30).usual(8192);
  Size batch = op.count("batch", "Rows of the batch").at_most(1 << 20).usual(1);
  Size num_sequences = op.count("num_sequences", "Sequences, packed or not").at_most(1 << 20).usual(1);
  Size channels = op.size("channels", "Channels, each with its own filter").at_most(1 << 22).usual(4096);
  Size width = filter_width(op);
  Type dtype = floats("dtype", "The dtype of x and of the other tensors of tokens");
  Type weight_dtype = floats("weight_dtype", "The dtype of weight and bias");
  Type state_dtype =
      op.inferred<DType>("state_dtype", "The dtype of states: that of x, or f32").derived(dtype);
  Type offset_dtype = integers("offset_dtype", "The dtype of cu_seqlens");
  Field<Activation> activation = op.option<Activation>("activation", "Follows the sum")
                                     .one_of({Activation::silu})
                                     .optional()
                                     .usual(Activation::silu);
  Size state_columns = op.integer("state_columns", "Columns of a state: those of any given one, or width - 1")
                           .between(1, 1 << 16)
                           .optional()
                           .derived(width - 1);

  Tensor x = op.input("x", "Inputs", dtype, {batch, num_tokens, channels}).any_strides();
  Tensor weight =
      op.input("weight", "Filters, whose last tap meets the current token", weight_dtype, {channels, width})
          .normal(0, 0.5);
  Tensor bias = op.input("bias", "Added to the sum", weight_dtype, {channels}).optional();
  Tensor cu_seqlens = op.input("cu_seqlens", "Where each packed sequence begins, and the last ends",
                               offset_dtype, {num_sequences + 1})
                          .any_strides()
                          .optional();
};

/// States by slot.
struct Pool {
  explicit Pool(const Inputs& inputs) : in(inputs) {}

  SlotChoice choice_of(const Call& call, const Tensor& table) const;
  /// On the host; -1 for padding and for a slot past the pool.
  i64 slot_of(const Call& call, const Tensor& table, i64 sequence) const;
  /// Different slots; where the pool has some to spare, padding among them.
  void generate(const Call& call, host::Random& random) const;
  /// Counts only the slots that are used.
  Cost cost(const Call& call) const;

  const Inputs& in;
  Size num_slots = in.op.count("num_slots", "Slots of state_pool").optional();
  Type index_dtype = in.integers("index_dtype", "The dtype of slots and counts");
  Size padding_slot =
      in.op.integer("padding_slot", "A slot that stands for none, as negative ones do").optional().per_call();
  Tensor states = in.op
                      .inout("state_pool", "Earlier inputs by slot, updated in place", in.state_dtype,
                             in.states(num_slots))
                      .any_strides();
  Tensor indices =
      in.op.input("state_indices", "Each sequence's slot in state_pool", index_dtype, {in.num_sequences})
          .any_strides()
          .optional();
};

inline Tokens tokens_of(const TensorView& view) {
  return {view.data, view.strides[0], view.strides[1], view.strides[2]};
}
inline Table table_of(const TensorView& view) {
  return {view.data, view.strides[0], view.dtype == DType::i64};
}

/// Sets every element.
inline void clear(const TensorView& view) {
  host::Random::fill(view, [] { return 0.0; });
}

}  // namespace cukiln::conv
