#include "gemm/fp8/product.hpp"

#include <algorithm>
#include <bit>

namespace cukiln::gemm {

namespace {

Scales scales_of(const TensorView& view) {
  return {static_cast<const float*>(view.data), view.strides[0], view.strides[1], view.strides[2]};
}

/// In the boxes that `Operand` of producers.cuh loads.
TensorMap operand_map(const Launches& launches, const TensorView& operand, int rows, int depth, int pieces) {
  const i64 k = operand.shape[2];
  const bool whole = k % kScaleBlock == 0;
  const TensorView blocks(
      operand.data, operand.dtype,
      {operand.shape[0], whole ? k / kScaleBlock : 1, operand.shape[1], whole ? kScaleBlock : k},
      {operand.strides[0], kScaleBlock, operand.strides[1], 1});
  return launches.tensor_map(
      blocks, {1, depth > 1 ? depth / pieces : 1, depth > 1 ? rows : rows / pieces, kScaleBlock},
      Swizzle::bytes128);
}

/// No more clusters than this can have work.
i64 most_turns(const Product& product, const Tiling& tiling) {
  const i64 rows = product.a.shape[1];
  i64 down = product.a.shape[0] * ceil_div(rows, tiling.rows * tiling.blocks_per_b());
  if (product.form == Form::indptr || product.form == Form::ends) down += product.b.shape[0] - 1;
  if (product.form == Form::row_groups) down += rows / 128;
  return down * ceil_div(product.b.shape[1], tiling.columns * tiling.blocks_per_a());
}

}  // namespace

TensorView transposed(TensorView view) {
  std::swap(view.shape[view.rank - 2], view.shape[view.rank - 1]);
  std::swap(view.strides[view.rank - 2], view.strides[view.rank - 1]);
  return view;
}

void ProductOperation::prepare(Plan& plan) const {
  const auto [form, groups] = form_of(plan);
  std::vector<Tiling> allowed = all_tilings(plan[k]);
  const auto differs = [&](const Field<i64>& field, int value) { return plan.get_or(field, value) != value; };
  std::erase_if(allowed, [&](const Tiling& tiling) {
    return differs(tile_m, tiling.rows) || differs(tile_n, tiling.columns) ||
           differs(pairing, static_cast<int>(tiling.pairing)) || differs(depth, tiling.depth);
  });
  require(!allowed.empty(), "no tiling has this tile_m, tile_n, pairing and depth with k = ", plan[k]);
  std::vector<Tiling> tilings = short_list(allowed, {plan[n], plan[k], groups, 0, form != Form::batched});
  for (int id = 0; id < std::ssize(tilings); ++id) {
    const Tiling& tiling = tilings[id];
    plan.add(id, "gemm_fp8", plan[out_dtype], static_cast<int>(form), plan[n], plan[k], tiling.rows,
             tiling.columns, static_cast<int>(tiling.pairing), tiling.depth, tiling.staged_panels());
  }
  plan.keep(std::move(tilings));
}

void ProductOperation::bind(const Call& call, Launches& launches) const {
  const Product product = product_of(call);
  if (product.out.numel() == 0) return;
  const auto& tilings = launches.kept<std::vector<Tiling>>();
  const i64 groups = product.b.shape[0];
  const i64 rows = std::max(product.usual_rows, i64{1});
  const Work work{call[n], call[k], groups, rows, product.form != Form::batched};
  const int id = fastest(tilings, work, launches.sm_count());
  const Tiling& tiling = tilings[id];
  const i64 clusters =
      std::clamp<i64>(launches.sm_count() / tiling.cluster(), 1, most_turns(product, tiling));
  const i64 band = launches.plan()[band_rows];
  const Problem problem{
      .a_scale = scales_of(product.a_scale),
      .b_scale = scales_of(product.b_scale),
      .out = product.out.data,
      .out_group_stride = product.out.strides[0],
      .out_row_stride = product.out.strides[1],
      .index = static_cast<const int*>(product.index.data),
      .rows = call.narrow(m),
      .groups = static_cast<int>(groups),
      .group_alignment = static_cast<int>(product.group_alignment),
      .band_shift =
          std::countr_zero(static_cast<unsigned>(band / (i64{tiling.rows} * tiling.blocks_per_b()))),
      .evict_b =
          launches.plan().get_or(evict_b, should_evict_b(tiling, work, launches.sm_count()) ? 1 : 0) != 0,
      .faults = product.form == Form::batched ? FaultSink{} : launches.faults(),
  };
  launches.add(id,
               {.grid = clusters * tiling.cluster(),
                .block = tiling.threads(),
                .shared_bytes = kSharedBytes,
                .cluster = tiling.cluster(),
                .pdl = call[enable_pdl]},
               operand_map(launches, product.a, tiling.rows, tiling.depth,
                           std::max(tiling.blocks_per_a(), tiling.slabs())),
               operand_map(launches, product.b, tiling.columns, tiling.depth, tiling.blocks_per_b()),
               launches.tensor_map(product.out, {1, kStripRows, tiling.panel_columns()},
                                   tiling.swizzled_panels() ? Swizzle::bytes128 : Swizzle::none),
               problem);
}

}  // namespace cukiln::gemm
