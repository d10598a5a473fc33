// The portable kernels: which a plan lists, and their launch.
#include <algorithm>

#include "gemm/product.hpp"

namespace cukiln::gemm::portable {
namespace {

struct Tiling {
  int rows;
  int columns;
  int depth;
  int patch_rows;
  int patch_columns;

  int threads() const {
    return rows / patch_rows * (columns / patch_columns) * static_cast<int>(kWarp) + kLoaderThreads;
  }
};

/// By rising height. Each fills shared memory with three or four stages.
constexpr Tiling kTilings[] = {
    {16, 32, 4, 16, 8}, {32, 64, 2, 16, 16}, {64, 64, 2, 32, 16}, {128, 128, 1, 32, 64}};

/// A warp needs a run of 8 columns of both b and up.
Tiling tiling_of(int id, bool is_gated) {
  Tiling tiling = kTilings[id];
  if (is_gated) tiling.patch_columns = std::max(tiling.patch_columns, 16);
  return tiling;
}

int shortest_to_hold(i64 rows) {
  int id = 0;
  while (id + 1 < std::ssize(kTilings) && kTilings[id].rows < rows) ++id;
  return id;
}

/// The shortest that holds a group's rows, or a shorter one while half the SMs would have no tile.
int choose(const Product& product, int sm_count) {
  const i64 columns = product.b.shape[1] * (product.up ? 2 : 1);
  int id = shortest_to_hold(product.usual_rows);
  while (id > 0 && 2 * groups_in_use(product) * ceil_div(product.usual_rows, kTilings[id].rows) *
                           ceil_div(columns, kTilings[id].columns) <
                       sm_count)
    --id;
  return id;
}

Matrices matrices_of(const TensorView& view) {
  const i64 size = size_of(view.dtype);
  return {static_cast<const char*>(view.data), view.strides[0] * size, view.strides[1] * size};
}

}  // namespace

void prepare(const ProductOperation& op, Plan& plan) {
  for (int id = 0; id < std::ssize(kTilings); ++id) {
    if (plan.has(op.tile_m) && id != shortest_to_hold(plan[op.tile_m])) continue;
    const Tiling tiling = tiling_of(id, op.kind_of(plan).is_gated);
    plan.add(id, "gemm_portable",
             device_type("cukiln::gemm::portable::Shape",
                         op.tiles_type(plan, tiling.rows, tiling.columns, tiling.depth, Pairing::none),
                         tiling.patch_rows, tiling.patch_columns));
  }
}

void bind(const ProductOperation& op, const Call& call, const Product& product, Launches& launches) {
  const Plan& plan = launches.plan();
  const int id =
      plan.has(op.tile_m) ? shortest_to_hold(plan[op.tile_m]) : choose(product, launches.sm_count());
  const Tiling tiling = tiling_of(id, static_cast<bool>(product.up));
  const i64 tiles = most_tiles(product, tiling.rows, product.up ? tiling.columns / 2 : tiling.columns);
  launches.add(id,
               {.grid = std::min<i64>(launches.sm_count(), tiles),
                .block = tiling.threads(),
                .shared_bytes = kPortableSharedBytes,
                .pdl = call[op.enable_pdl]},
               matrices_of(product.a), matrices_of(product.b), matrices_of(product.up),
               op.problem_of(product, launches, tiling.rows));
}

}  // namespace cukiln::gemm::portable
