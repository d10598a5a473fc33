// What the four descriptions share. Each states its tensors as one Product, from which come the launch, the
// generated inputs, the reference and the cost.
#pragma once

#include <cukiln/ops/gemm/types.hpp>

#include "common/describing.hpp"
#include "gemm/fp8/tiling.hpp"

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
  i64 group_alignment = 1;
  /// Of one group, for choosing the tiling.
  i64 usual_rows = 0;
};

/// Neighbouring rows of one matrix of `out` that are in use and have the same group.
struct RowRun {
  i64 group;
  i64 matrix;
  i64 row;
  i64 rows;
};

/// In the order of the rows. `index` must be on the host.
CUKILN_API std::vector<RowRun> row_runs(const Product& product);

struct ProductOperation : Operation {
  static constexpr i64 kMaxRows = 1 << 30, kMaxSize = 1 << 24;

  using Operation::Operation;

  void prepare(Plan& plan) const final;
  void bind(const Call& call, Launches& launches) const final;
  void reference(const Call& call) const final;
  void erase_unspecified(const Call& call) const final;
  Cost cost(const Call& call) const final;

  virtual Product product_of(const Call& call) const = 0;
  /// How rows find their group, and about how many groups there are.
  virtual std::pair<Form, i64> form_of(const Values& values) const = 0;

  Size m = count("m", "Rows of a").at_most(kMaxRows);
  Size n = size("n", "Columns of out").at_most(kMaxSize).multiple_of(8).usual(4096);
  Size k = size("k", "Columns of a").at_most(kMaxSize).multiple_of(16).usual(7168);
  Type out_dtype = option<DType>("out_dtype", "The dtype of out")
                       .one_of({DType::bf16, DType::f16})
                       .defaults_to(DType::bf16);
  Flag enable_pdl = flag("enable_pdl", "Set up while the kernel before still runs").per_call();
  Size tile_m = tunable("tile_m", "Rows of a tile", kTileRows);
  Size tile_n = tunable("tile_n", "Columns of a tile", kTileColumns);
  Size pairing = tunable("pairing", "Pairs of SMs load nothing (0), a (1) or b (2) together", {0, 1, 2});
  Size depth = tunable("depth", "Blocks of 128 along k in a stage", {1, 2, 4});
  Size band_rows = tunable("band_rows", "Rows that tiles go down before they go across", {1024, 2048, 4096})
                       .defaults_to(2048);
  Size evict_b = tunable("evict_b", "Whether b is the first to leave L2", {0, 1});
};

/// The view with its last two axes exchanged.
TensorView transposed(TensorView view);

}  // namespace cukiln::gemm
