// Hopper's kernels: which a plan lists, and their launch.
#include <algorithm>

#include "gemm/product.hpp"
#include "gemm/sm90/tiling.hpp"

namespace cukiln::gemm::sm90 {
namespace {

/// The tilings have the ids from 0 up.
constexpr int kZeroTickets = -1;

/// In the boxes that producers.cuh loads. The map counts bytes, whatever the dtype.
TensorMap operand_map(const Launches& launches, const TensorView& operand, int rows, int blocks) {
  const i64 size = size_of(operand.dtype), bytes = operand.shape[2] * size;
  const bool whole = bytes % kBlockBytes == 0;
  const TensorView view(
      operand.data, DType::u8,
      {operand.shape[0], whole ? bytes / kBlockBytes : 1, operand.shape[1], whole ? kBlockBytes : bytes},
      {operand.strides[0] * size, kBlockBytes, operand.strides[1] * size, 1});
  // Fetching the next block along with this one costs the bf16 experts up to 2%.
  const Promotion promotion = operand.dtype == DType::e4m3 ? Promotion::bytes256 : Promotion::none;
  return launches.tensor_map(view, {1, blocks, rows, kBlockBytes}, Swizzle::bytes128, promotion);
}

TensorMap map_of_pieces(const Launches& launches, const TensorView& operand, int rows, int depth,
                        int pieces) {
  return depth > 1 ? operand_map(launches, operand, rows, depth / pieces)
                   : operand_map(launches, operand, rows / pieces, 1);
}

Work work_of(const ProductOperation& op, const Values& values, i64 groups, i64 rows) {
  const Kind kind = op.kind_of(values);
  return {.n = values[op.n] * (kind.is_gated ? 2 : 1),
          .row_bytes = values[op.k] * size_of(op.operand_dtype),
          .groups = groups,
          .rows = rows,
          .ragged = kind.form != Form::batched};
}

}  // namespace

void prepare(const ProductOperation& op, Plan& plan) {
  const Kind kind = op.kind_of(plan);
  const Work work = work_of(op, plan, kind.groups, 0);
  std::vector<Tiling> allowed = all_tilings(op.tile_m.info().allowed, op.tile_n.info().allowed,
                                            work.row_bytes, op.is_scaled(), kind.is_gated);
  const auto differs = [&](const Size& field, int value) { return plan.get_or(field, value) != value; };
  std::erase_if(allowed, [&](const Tiling& tiling) {
    return differs(op.tile_m, tiling.rows) || differs(op.tile_n, tiling.columns) ||
           differs(op.pairing, static_cast<int>(tiling.pairing)) || differs(op.depth, tiling.depth);
  });
  op.require(!allowed.empty(), "no tiling has this tile_m, tile_n, pairing and depth with k = ", plan[op.k]);
  std::vector<Tiling> tilings = short_list(allowed, work);
  for (int id = 0; id < std::ssize(tilings); ++id) {
    const Tiling& tiling = tilings[id];
    plan.add(id, "gemm_sm90",
             device_type("cukiln::gemm::sm90::Shape",
                         op.tiles_type(plan, tiling.rows, tiling.columns, tiling.depth, tiling.pairing),
                         tiling.pieces_of_a(), tiling.staged_panels()));
  }
  if (std::ranges::any_of(tilings, [&](const Tiling& tiling) { return tiling.can_draw(work); }))
    plan.add(kZeroTickets, {"zero_tickets", "tickets.cu"});
  plan.keep(std::move(tilings));
}

void bind(const ProductOperation& op, const Call& call, const Product& product, Launches& launches) {
  const auto& tilings = launches.kept<std::vector<Tiling>>();
  const Work work = work_of(op, call, groups_in_use(product), std::max(product.usual_rows, i64{1}));
  const int id = fastest(tilings, work, launches.sm_count());
  const Tiling& tiling = tilings[id];
  const i64 turn_rows = i64{tiling.rows} * tiling.blocks_per_b();
  const i64 turns = most_tiles(product, turn_rows, i64{tiling.out_columns()} * tiling.blocks_per_a());
  const i64 clusters = std::clamp<i64>(launches.sm_count() / tiling.cluster(), 1, turns);
  Problem problem = op.problem_of(product, launches, turn_rows);
  problem.evict_b =
      launches.plan().get_or(op.evict_b, should_evict_b(tiling, work, launches.sm_count()) ? 1 : 0) != 0;
  if (tiling.can_draw(work) &&
      launches.plan().get_or(op.draw_tiles, should_draw(tiling, turns, clusters) ? 1 : 0) != 0) {
    problem.tickets = launches.workspace<unsigned>(kWorkspaceBytes);
    launches.add(kZeroTickets, {.grid = 1, .block = 1, .pdl = call[op.enable_pdl]}, problem.tickets);
  }
  const TensorMap b = tiling.is_gated ? operand_map(launches, product.b, tiling.out_columns(), 1)
                                      : map_of_pieces(launches, product.b, tiling.columns, tiling.depth,
                                                      tiling.blocks_per_b());
  launches.add(id,
               {.grid = clusters * tiling.cluster(),
                .block = tiling.threads(),
                .shared_bytes = kSm90SharedBytes,
                .cluster = tiling.cluster(),
                .pdl = call[op.enable_pdl] || problem.tickets != nullptr},
               map_of_pieces(launches, product.a, tiling.rows, tiling.depth, tiling.pieces_of_a()), b,
               tiling.is_gated ? operand_map(launches, product.up, tiling.out_columns(), 1) : b,
               launches.tensor_map(product.out, {1, kStripRows, tiling.panel_columns()},
                                   tiling.swizzled_panels() ? Swizzle::bytes128 : Swizzle::none),
               problem);
}

}  // namespace cukiln::gemm::sm90
