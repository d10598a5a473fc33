#include "gemm/product.hpp"

#include <algorithm>
#include <bit>

namespace cukiln::gemm {

using namespace detail;

namespace {

TensorView with_leading_axis(const TensorView& view) {
  if (view.rank == 3) return view;
  return {view.data, view.dtype, {1, view.shape[0], view.shape[1]}, {0, view.strides[0], view.strides[1]}};
}

Scales scales_of(const TensorView& view) {
  return {static_cast<const float*>(view.data), view.strides[0], view.strides[1], view.strides[2]};
}

/// The host's side of `Operand` in gemm/producers.cuh.
TensorMap operand_map(const Launches& launches, const TensorView& operand, int rows, int depth, int pieces) {
  const std::int64_t k = operand.shape[2];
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
std::int64_t most_turns(const Product& product, const Tiling& tiling) {
  const std::int64_t rows = product.a.shape[1];
  std::int64_t down = product.a.shape[0] * ceil_div(rows, tiling.rows * tiling.blocks_per_b());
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

void ProductOperation::add_tilings(Plan& plan, Form form, std::int64_t groups) const {
  if (!plan.has_wgmma()) {
    fail(ErrorCode::unsupported_target, name(), " does not run on ", plan.target().name(),
         plan.sm() != plan.target().sm() ? " with the portable paths" : "", "; it needs sm_90a");
  }
  std::vector<Tiling> allowed = all_tilings(plan[k]);
  const auto differs = [&](const Field<std::int64_t>& field, int value) {
    return plan.values().get_or(field, value) != value;
  };
  std::erase_if(allowed, [&](const Tiling& tiling) {
    return differs(tile_m, tiling.rows) || differs(tile_n, tiling.columns) ||
           differs(pairing, static_cast<int>(tiling.pairing)) || differs(depth, tiling.depth);
  });
  require(!allowed.empty(), "no tiling has this tile_m, tile_n, pairing and depth with k = ", plan[k]);
  std::vector<Tiling> tilings = short_list(allowed, {plan[n], plan[k], groups, 0, form != Form::batched});
  for (int id = 0; id < std::ssize(tilings); ++id) {
    const Tiling& tiling = tilings[id];
    plan.add(id, "gemm/fp8.cu", "gemm_fp8", plan[out_dtype], static_cast<int>(form), plan[n], plan[k],
             tiling.rows, tiling.columns, static_cast<int>(tiling.pairing), tiling.depth,
             tiling.staged_panels());
  }
  plan.keep(std::move(tilings));
}

void ProductOperation::bind(const Call& call, Launches& launches) const {
  const Product product = product_of(call);
  if (product.out.numel() == 0) return;
  const auto& tilings = launches.plan().kept<std::vector<Tiling>>();
  const std::int64_t groups = product.b.shape[0];
  const std::int64_t rows = std::max(product.usual_rows, std::int64_t{1});
  const Work work{call[n], call[k], groups, rows, product.form != Form::batched};
  const int id = fastest(tilings, work, launches.sm_count());
  const Tiling& tiling = tilings[id];
  const std::int64_t clusters =
      std::clamp<std::int64_t>(launches.sm_count() / tiling.cluster(), 1, most_turns(product, tiling));
  const std::int64_t band = launches.plan().values().get_or(band_rows, 2048);
  const Problem problem{
      .a_scale = scales_of(product.a_scale),
      .b_scale = scales_of(product.b_scale),
      .out = product.out.data,
      .out_group_stride = product.out.strides[0],
      .out_row_stride = product.out.strides[1],
      .index = static_cast<const int*>(product.index.data),
      .rows = static_cast<int>(call[m]),
      .groups = static_cast<int>(groups),
      .group_alignment = static_cast<int>(product.group_alignment),
      .band_shift =
          std::countr_zero(static_cast<unsigned>(band / (std::int64_t{tiling.rows} * tiling.blocks_per_b()))),
      .evict_b = launches.plan().values().get_or(
                     evict_b, should_evict_b(tiling, work, launches.sm_count()) ? 1 : 0) != 0,
      .faults = product.form == Form::batched ? FaultSink{} : launches.faults<FaultSink>(),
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

Call ProductOperation::call_with(const TensorView& left, const TensorView& right,
                                 const TensorView& left_scale, const TensorView& right_scale,
                                 const TensorView& result, bool pdl) const {
  Call call(*this);
  call.set(a, left);
  call.set(b, right);
  call.set(a_scale, left_scale);
  call.set(b_scale, right_scale);
  call.set(out, result);
  if (result) call.set(out_dtype, result.dtype);
  call.set(enable_pdl, pdl);
  return call;
}

void BlockScaledOperation::layout_matrices(Layouts& layouts, std::optional<std::int64_t> a_count,
                                           std::optional<std::int64_t> b_count) const {
  const auto state = [&](const TensorField& field, DType dtype, std::optional<std::int64_t> matrices,
                         Extent rows, Extent columns) -> TensorLayout& {
    return matrices ? layouts.set(field, dtype, {*matrices, rows, columns})
                    : layouts.set(field, dtype, {rows, columns});
  };
  const auto state_scales = [&](const TensorField& field, std::optional<std::int64_t> matrices, Extent rows) {
    const Extent blocks = ceil_div(layouts[k], kScaleBlock);
    const bool along_k = layouts[scale_major_mode] == ScaleMajor::k;
    state(field, DType::f32, matrices, along_k ? rows : blocks, along_k ? blocks : rows).any_strides();
  };
  const Extent rows = layouts.extent(m);
  state(a, DType::e4m3, a_count, rows, layouts[k]).any_row_stride().aligned(16);
  state(b, DType::e4m3, b_count, layouts[n], layouts[k]).any_row_stride().aligned(16);
  state(out, layouts[out_dtype], a_count, rows, layouts[n]).any_row_stride().aligned(16);
  state_scales(a_scale, a_count, rows);
  state_scales(b_scale, b_count, ceil_div(layouts[n], kScaleBlock));
}

Product BlockScaledOperation::matrices_of(const Call& call, Form form) const {
  const auto scales = [&](const TensorView& view) {
    return with_leading_axis(call[scale_major_mode] == ScaleMajor::k ? view : transposed(view));
  };
  return {.form = form,
          .a = with_leading_axis(call[a]),
          .b = with_leading_axis(call[b]),
          .a_scale = scales(call[a_scale]),
          .b_scale = scales(call[b_scale]),
          .out = with_leading_axis(call[out]),
          .usual_rows = call[m]};
}

}  // namespace cukiln::gemm
