// What the descriptions share. Each states its tensors as one Product, from which come the launch, the
// reference and the cost.
#pragma once

#include <cukiln/ops/gemm/types.hpp>

#include "common/describing.hpp"
#include "gemm/arguments.cuh"

namespace cukiln::gemm {

/// Every tensor but `index` as (matrices, rows, columns), with k or n along the columns. FP8 operands have
/// scales, and bf16 ones may have `up`.
struct Product {
  Form form = Form::batched;
  TensorView a;
  TensorView b;
  TensorView up;
  TensorView a_scale;
  TensorView b_scale;
  TensorView out;
  TensorView index;
  i64 group_alignment = 1;
  /// Of one group, for choosing the tiling.
  i64 usual_rows = 0;
};

/// What a model fixes of a product, beyond its sizes.
struct Kind {
  Form form;
  /// About how many there are.
  i64 groups;
  bool is_gated = false;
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

  ProductOperation(const char* name, const char* summary, DType of_operands);

  void prepare(Plan& plan) const final;
  void bind(const Call& call, Launches& launches) const final;
  void reference(const Call& call) const final;
  void erase_unspecified(const Call& call) const final;
  Cost cost(const Call& call) const final;

  virtual Product product_of(const Call& call) const = 0;
  virtual Kind kind_of(const Values& values) const = 0;

  bool is_scaled() const { return operand_dtype == DType::e4m3; }
  /// The device's `Tiles`.
  std::string tiles_type(const Plan& plan, int rows, int columns, int stage_blocks, Pairing shared) const;
  /// For tiles of which a cluster takes `turn_rows` at a time.
  Problem problem_of(const Product& product, const Launches& launches, i64 turn_rows) const;

  DType operand_dtype;
  Size m = count("m", "Rows of a").at_most(kMaxRows);
  Size n = size("n", "Columns of out").at_most(kMaxSize).multiple_of(8).usual(4096);
  Size k = size("k", "Columns of a").at_most(kMaxSize).multiple_of(16 / size_of(operand_dtype)).usual(7168);
  Type out_dtype = option<DType>("out_dtype", "The dtype of out")
                       .one_of({DType::bf16, DType::f16})
                       .defaults_to(DType::bf16);
  Flag enable_pdl = flag("enable_pdl", "Set up while the kernel before still runs").per_call();
  Size tile_m = tunable("tile_m", "Rows of a tile", {16, 32, 64, 128, 256});
  Size tile_n = is_scaled() ? tunable("tile_n", "Columns of a tile",
                                      {8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192})
                            : tunable("tile_n", "Rows of b and up in a tile", {16, 32, 64, 128, 256});
  Size pairing = tunable("pairing", "Pairs of SMs load nothing (0), a (1) or b (2) together", {0, 1, 2});
  Size depth = tunable("depth", "Blocks of 128 bytes along k in a stage", {1, 2, 4});
  Size band_rows = tunable("band_rows", "Rows that tiles go down before they go across", {1024, 2048, 4096})
                       .defaults_to(2048);
  Size evict_b = tunable("evict_b", "Whether b is the first to leave L2", {0, 1});
  Size draw_tiles =
      tunable("draw_tiles", "Whether SMs take the next free tile of a grouped bf16 product", {0, 1});
};

/// Each main loop lists its kernels and launches one.
namespace sm90 {
void prepare(const ProductOperation& op, Plan& plan);
void bind(const ProductOperation& op, const Call& call, const Product& product, Launches& launches);
}  // namespace sm90
namespace portable {
void prepare(const ProductOperation& op, Plan& plan);
void bind(const ProductOperation& op, const Call& call, const Product& product, Launches& launches);
}  // namespace portable

/// The view with its last two axes exchanged.
TensorView transposed(TensorView view);
/// A matrix as a stack of one. Other views stay as they are.
TensorView stacked(const TensorView& view);

/// No more tiles of this size than this can have work.
i64 most_tiles(const Product& product, i64 rows, i64 columns);
/// About how many groups have rows.
i64 groups_in_use(const Product& product);

}  // namespace cukiln::gemm
