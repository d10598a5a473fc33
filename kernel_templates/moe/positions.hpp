// The operations that move rows between tokens and an expert-major buffer.
#pragma once

#include "moe/moe_operation.hpp"

namespace cukiln::moe {

class PositionsOperation : public ReportingOperation {
 public:
  TensorField x = input("x", "The rows to read");
  TensorField token_topk_to_pos =
      input("token_topk_to_pos", "Each slot's row or -1, i32 (num_tokens, num_topk)");
  TensorField out = output("out", "The rows to write");

  Size num_tokens = count("num_tokens", "Rows of token_topk_to_pos").at_most(kMaxRows).usual(4001);
  Size capacity = count("num_expanded_tokens", "Rows of the expert-major buffer").at_most(kMaxRows);
  Size num_topk = size("num_topk", "Slots of a token").at_most(1 << 16).usual(8);
  Size hidden = size("hidden", "Columns of x").at_most(1 << 26).usual(7168);
  Field<DType> dtype = inferred<DType>("dtype", "The dtype of x").usual(DType::bf16);

  void infer(Call& call) const override;
  void derive(Values& values) const override;
  void layout(Layouts& layouts) const override;
  /// Fills nearly all rows from slots that are spread evenly over the tokens, as 32 experts would.
  void generate(const Call& call, host::Random& random) const override;

 protected:
  using ReportingOperation::ReportingOperation;

  /// For references and costs: a slot's row, or -1.
  std::int64_t row_of(const Call& call, std::int64_t token, std::int64_t k) const;
  std::int64_t valid_slots(const Call& call, std::int64_t token) const;
};

}  // namespace cukiln::moe
