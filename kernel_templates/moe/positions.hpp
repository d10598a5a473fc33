// What the operations that move rows between tokens and an expert-major buffer share.
#pragma once

#include "moe/slots.hpp"

namespace cukiln::moe {

struct Positions {
  Positions(Operation& owner, bool x_is_buffer) : op(owner), reads_buffer(x_is_buffer) {}

  Operation& op;
  bool reads_buffer;

  Size num_tokens = op.count("num_tokens", "Rows of token_topk_to_pos").at_most(kMaxRows).usual(4001);
  Size num_topk = op.size("num_topk", "Slots of a token").at_most(1 << 16).usual(8);
  Size capacity = op.count("num_expanded_tokens", "Rows of the expert-major buffer")
                      .at_most(kMaxRows)
                      .derived(round_up(num_tokens * num_topk + 1, 16));
  Size hidden = op.size("hidden", "Columns of x").at_most(1 << 26).usual(7168);
  Type dtype = op.inferred<DType>("dtype", "The dtype of x").usual(DType::bf16);
  Status status{op};
  Tensor x = op.input("x", "The rows to read", dtype, {reads_buffer ? capacity : num_tokens, hidden})
                 .any_row_stride();
  Tensor table =
      op.input("token_topk_to_pos", "Each slot's row or -1", DType::i32, {num_tokens, num_topk})
          .any_row_stride()
          .drawn([this](const TensorView&, const Call& call, host::Random& random) { draw(call, random); });

  /// Fills nearly all rows from slots that are spread evenly over the tokens, as 32 experts would.
  void draw(const Call& call, host::Random& random) const;
  /// For references and costs: a slot's row, or -1.
  i64 row_of(const Call& call, i64 token, i64 k) const {
    return status.checked_index(call, call.elements(table).raw<int>(token, k), call[capacity]);
  }
  i64 valid_slots(const Call& call, i64 token) const {
    const int* const first = &call.elements(table).raw<int>(token, 0);
    return std::count_if(first, first + call[num_topk], [](int row) { return row >= 0; });
  }
};

}  // namespace cukiln::moe
