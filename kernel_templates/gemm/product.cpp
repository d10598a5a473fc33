#include "gemm/product.hpp"

#include <algorithm>
#include <bit>

namespace cukiln::gemm {

namespace {

Scales scales_of(const TensorView& view) {
  return {static_cast<const float*>(view.data), view.strides[0], view.strides[1], view.strides[2]};
}

}  // namespace

TensorView transposed(TensorView view) {
  std::swap(view.shape[view.rank - 2], view.shape[view.rank - 1]);
  std::swap(view.strides[view.rank - 2], view.strides[view.rank - 1]);
  return view;
}

TensorView stacked(const TensorView& view) {
  if (view.rank != 2) return view;
  return {view.data, view.dtype, {1, view.shape[0], view.shape[1]}, {0, view.strides[0], view.strides[1]}};
}

i64 most_tiles(const Product& product, i64 rows, i64 columns) {
  i64 down = product.a.shape[0] * ceil_div(product.a.shape[1], rows);
  if (product.form == Form::indptr || product.form == Form::ends) down += groups_in_use(product) - 1;
  if (product.form == Form::row_groups) down += product.a.shape[1] / kRowGroupStep;
  return down * ceil_div(product.b.shape[1], columns);
}

i64 groups_in_use(const Product& product) {
  return std::min(product.b.shape[0], product.a.shape[0] * product.a.shape[1]);
}

ProductOperation::ProductOperation(const char* name, const char* summary, DType of_operands)
    : Operation(name, summary), operand_dtype(of_operands) {
  if (is_scaled()) needs(Capability::fp8_conversion);
}

std::string ProductOperation::tiles_type(const Plan& plan, int rows, int columns, int stage_blocks,
                                         Pairing shared) const {
  const Kind kind = kind_of(plan);
  const std::string sizes = device_type("cukiln::gemm::Sizes", operand_dtype, plan[out_dtype],
                                        static_cast<int>(kind.form), plan[n], plan[k], kind.is_gated);
  return device_type("cukiln::gemm::Tiles", sizes, rows, columns, stage_blocks, static_cast<int>(shared));
}

Problem ProductOperation::problem_of(const Product& product, const Launches& launches, i64 turn_rows) const {
  return {
      .a_scale = scales_of(product.a_scale),
      .b_scale = scales_of(product.b_scale),
      .out = product.out.data,
      .out_group_stride = product.out.strides[0],
      .out_row_stride = product.out.strides[1],
      .index = static_cast<const int*>(product.index.data),
      .tickets = nullptr,
      .rows = static_cast<int>(product.a.shape[1]),
      .groups = static_cast<int>(product.b.shape[0]),
      .group_alignment = static_cast<int>(product.group_alignment),
      .band_shift = std::countr_zero(static_cast<unsigned>(launches.plan()[band_rows] / turn_rows)),
      .evict_b = false,
      .faults = product.form == Form::batched ? FaultSink{} : launches.faults(),
  };
}

void ProductOperation::prepare(Plan& plan) const {
  (plan.capabilities().has(Capability::wgmma) ? sm90::prepare : portable::prepare)(*this, plan);
}

void ProductOperation::bind(const Call& call, Launches& launches) const {
  const Product product = product_of(call);
  if (product.out.numel() == 0) return;
  const bool has_wgmma = launches.plan().capabilities().has(Capability::wgmma);
  (has_wgmma ? sm90::bind : portable::bind)(*this, call, product, launches);
}

}  // namespace cukiln::gemm
