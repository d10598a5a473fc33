// What the four descriptions share. Each states its tensors as one Product, from which come the launch, the
// generated inputs, the reference and the cost.
#pragma once

#include <cukiln/detail/dispatch.hpp>
#include <cukiln/ops/gemm.hpp>

#include "gemm/tiling.hpp"

namespace cukiln::gemm {

/// Every tensor but `index` as (matrices, rows, columns), with k or n along the columns.
struct Product {
  Form form;
  TensorView a;
  TensorView b;
  TensorView a_scale;
  TensorView b_scale;
  TensorView out;
  TensorView index;
  std::int64_t group_alignment = 1;
  /// Of one group, for choosing the tiling.
  std::int64_t usual_rows = 0;
};

/// Neighbouring rows of one matrix of `out` that are in use and have the same group.
struct RowRun {
  std::int64_t group;
  std::int64_t matrix;
  std::int64_t row;
  std::int64_t rows;
};

/// In the order of the rows. `index` must be on the host.
CUKILN_API std::vector<RowRun> row_runs(const Product& product);

class ProductOperation : public detail::Operation {
 public:
  static constexpr std::int64_t kMaxRows = 1 << 30;
  static constexpr std::int64_t kMaxSize = 1 << 24;

  detail::TensorField a = input("a", "The left operand, e4m3");
  detail::TensorField b = input("b", "The right operand, e4m3 with k contiguous");
  detail::TensorField a_scale = input("a_scale", "The scales of a");
  detail::TensorField b_scale = input("b_scale", "The scales of b");
  detail::TensorField out = output("out", "The product");

  detail::Field<std::int64_t> m = count("m", "Rows of a").at_most(kMaxRows);
  detail::Field<std::int64_t> n = size("n", "Columns of out").at_most(kMaxSize).multiple_of(8).usual(4096);
  detail::Field<std::int64_t> k = size("k", "Columns of a").at_most(kMaxSize).multiple_of(16).usual(7168);
  detail::Field<DType> out_dtype = option<DType>("out_dtype", "The dtype of out")
                                       .one_of({DType::bf16, DType::f16})
                                       .defaults_to(DType::bf16);
  detail::Field<bool> enable_pdl = flag("enable_pdl", "Start while the kernel before still runs").per_call();
  detail::Field<std::int64_t> tile_m = tunable("tile_m", "Rows of a tile", kTileRows);
  detail::Field<std::int64_t> tile_n = tunable("tile_n", "Columns of a tile", kTileColumns);
  detail::Field<std::int64_t> pairing =
      tunable("pairing", "Pairs of SMs load nothing (0), a (1) or b (2) together", {0, 1, 2});
  detail::Field<std::int64_t> depth = tunable("depth", "Blocks of 128 along k in a stage", {1, 2, 4});
  detail::Field<std::int64_t> band_rows =
      tunable("band_rows", "Rows that tiles go down before they go across", {1024, 2048, 4096});
  detail::Field<std::int64_t> evict_b = tunable("evict_b", "Whether b is the first to leave L2", {0, 1});

  void bind(const detail::Call& call, detail::Launches& launches) const final;
  void generate(const detail::Call& call, host::Random& random) const override;
  void reference(const detail::Call& call) const final;
  host::Tolerance tolerance(const detail::Values& values, const detail::TensorInfo& tensor) const final;
  void erase_unspecified(const detail::Call& call) const final;
  detail::Cost cost(const detail::Call& call) const final;

  virtual Product product_of(const detail::Call& call) const = 0;
  /// A call with the tensors that all forms have.
  detail::Call call_with(const TensorView& left, const TensorView& right, const TensorView& left_scale,
                         const TensorView& right_scale, const TensorView& result, bool pdl) const;

 protected:
  using Operation::Operation;

  /// Lists the kernels for about this many groups.
  void add_tilings(detail::Plan& plan, Form form, std::int64_t groups) const;
};

/// The forms with a scale for each block.
class BlockScaledOperation : public ProductOperation {
 public:
  detail::Field<ScaleMajor> scale_major_mode =
      option<ScaleMajor>("scale_major_mode", "Whether the scales' last axis runs along k or along the rows",
                         {"K", "MN"})
          .defaults_to(ScaleMajor::k);

 protected:
  using ProductOperation::ProductOperation;

  /// States the common tensors. With a count, a and out, or b, have a leading axis of that size.
  void layout_matrices(detail::Layouts& layouts, std::optional<std::int64_t> a_count,
                       std::optional<std::int64_t> b_count) const;
  /// With the common tensors set.
  Product matrices_of(const detail::Call& call, Form form) const;
};

/// The view with its last two axes exchanged.
TensorView transposed(TensorView view);

}  // namespace cukiln::gemm
