#include "quant/cast_operation.hpp"

#include <cmath>

namespace cukiln::quant {

detail::TensorLayout& set_scales(Layouts& layouts, const TensorField& tensor, ScaleLayout layout, Extent rows,
                                 std::int64_t columns, BlockSize block) {
  const Extent down = block[0] == 1 ? rows : ceil_div(rows, std::int64_t{block[0]});
  const std::int64_t across = ceil_div(columns, block[1]);
  if (layout == ScaleLayout::row) return layouts.set(tensor, DType::f32, {down, across}).any_row_stride();
  const bool is_packed = layout == ScaleLayout::packed;
  return layouts
      .set(tensor, is_packed ? DType::i32 : DType::f32, {down, is_packed ? ceil_div(across, 4) : across},
           {1, round_up(down, 4)})
      .any_stride(1);
}

void InputScales::infer(Call& call) const {
  if (!call.has(tensor)) return;
  const TensorView& given = call.ranked(tensor, 2);
  const bool is_column_major = given.strides[0] == 1 && given.strides[1] != 1;
  call.set(layout, given.dtype == DType::i32 ? ScaleLayout::packed
                   : is_column_major         ? ScaleLayout::col
                                             : ScaleLayout::row);
}

void InputScales::state(Layouts& layouts, Extent rows, std::int64_t columns,
                        std::optional<BlockSize> block) const {
  if (!block) return;
  detail::TensorLayout& stated = set_scales(layouts, tensor, layouts[layout], rows, columns, *block);
  if (layouts[layout] != ScaleLayout::packed) stated.any_strides();
}

std::string InputScales::source_type(const Values& values, const std::string& elements,
                                     std::optional<BlockSize> block, bool is_dense) const {
  if (!block) return device_type("Unscaled", elements);
  return device_type("Scaled", elements, (*block)[0], (*block)[1], values[layout] == ScaleLayout::packed,
                     is_dense);
}

CastOperation::CastOperation(const char* name, const char* summary, std::initializer_list<DType> dtypes)
    : Operation(name, summary),
      dtype(inferred<DType>("dtype", "The dtype of x; i8 holds e2m1 and u8 holds e5m6")
                .one_of(dtypes)
                .usual(*dtypes.begin())) {}

ScaleOptions CastOperation::scale_options() {
  return {flag("use_tma_aligned_col_major_sf", "Store scales column-major"), round_option(),
          flag("use_packed_ue8m0", "Store scales as exponent bytes, four to a word")};
}

InputScales CastOperation::input_scales() {
  return {input("x_sf", "The scales of a quantised x").optional(),
          inferred<ScaleLayout>("x_sf_layout", "The layout of x_sf", {"row", "col", "packed"})
              .defaults_to(ScaleLayout::row)};
}

void CastOperation::infer(Call& call) const {
  const TensorView& given = call.ranked(x, 2);
  call.set(num_tokens, given.shape[0]);
  call.set(hidden, given.shape[1] * 8 * size_of(given.dtype) / bits_per_value(given.dtype));
  call.set(dtype, given.dtype);
}

void CastOperation::generate(const Call& call, host::Random& random) const {
  for (const detail::TensorInfo* info : tensors()) {
    if (info->role == detail::TensorRole::output || call.list(info->index).count == 0) continue;
    TensorView view = call.list(info->index)[0];
    const bool holds_scales = std::string_view(info->name).ends_with("sf");
    if (holds_scales && view.dtype == DType::i32) {
      host::Random::fill(view,
                         [&] { return static_cast<double>(0x78787878 | (random.bits() & 0x07070707)); });
    } else if (holds_scales) {
      host::Random::fill(view, [&] { return std::exp2(random.uniform(-7, 0)); });
    } else if (view.dtype == DType::i8) {
      random.fill_integers(view, -128, 128);
    } else if (view.dtype == DType::u8) {
      // Without these bits no e5m6 exponent is all ones, wherever in a byte it falls.
      host::Random::fill(view, [&] { return static_cast<double>(random.bits() & 0xEE); });
    } else if (is_floating(view.dtype)) {
      random.fill_normal(view, 0, view.dtype == DType::e4m3 ? 8 : 1);
    } else {
      random.fill_integers(view, 0, 1);
    }
  }
}

void CastOperation::state_x(Layouts& layouts, Extent rows, std::int64_t columns) const {
  const DType type = layouts[dtype];
  layouts.set(x, type, {rows, stored_columns(type, columns)})
      .any_row_stride()
      .aligned(type == DType::u8 ? 4 : 1);
}

void CastOperation::state_result(Layouts& layouts, const TensorField& tensor, DType type) const {
  layouts.set(tensor, type, {layouts.extent(num_tokens), stored_columns(type, layouts[hidden])}).aligned(16);
}

void CastOperation::check_row(const Plan& plan, DType type) const {
  require(type != DType::i8 || plan[hidden] % 2 == 0, "hidden is ", plan[hidden], "; e2m1 needs it even");
  require(type != DType::u8 || plan[hidden] % 8 == 0, "hidden is ", plan[hidden],
          "; e5m6 needs a multiple of 8");
}

void CastOperation::check_scales(const Plan& plan, const ScaleOptions& scales) const {
  require(!plan[scales.packed] || (plan[scales.column_major] && plan[scales.round]),
          "use_packed_ue8m0 needs use_tma_aligned_col_major_sf and round_sf");
}

void CastOperation::check_group(const Plan& plan, std::int64_t group) const {
  require(is_lane_group(group) || group == plan[hidden], "num_per_channels is ", group,
          "; expected 16, 32, 64, 128, or hidden (", plan[hidden], ")");
}

void CastOperation::prepare_with_scales(Plan& plan, Format format, BlockSize block) const {
  const std::int64_t columns = plan[hidden];
  const Patches patches{{.run = 16, .rows = 1, .across = 4, .threads = 256}};
  patches.list(plan, [&](Patches::Variant variant) {
    plan.add(variant.id, "quant/cast_with_scales.cu", "cast_with_scales",
             input_type(plan[dtype], columns, variant.is_aligned()), output_type(storage_of(format), columns),
             variant.patch.type(columns), block[0], block[1]);
  });
}

void CastOperation::bind_with_scales(const Call& call, Launches& launches, const TensorView& sf,
                                     const TensorView& out) const {
  const auto variant = Patches::choose(launches, call[num_tokens], alignment_of(call[x]) >= 16);
  launches.add(variant.id, variant.patch.launch(call[num_tokens], call[hidden]), MatrixArgument(call[x]),
               MatrixArgument(out), ScalesArgument(sf), row_count(call[num_tokens]));
}

void ThreeWayCast::state_tensors(Layouts& layouts, BlockSize block) const {
  const Extent rows = layouts.extent(num_tokens);
  state_x(layouts, rows, layouts[hidden]);
  if (!layouts[sf_only]) state_result(layouts, out, storage_of(layouts[fmt]));
  set_scales(layouts, layouts[precomputed_sf] ? sf : out_sf, scales.layout(layouts.values), rows,
             layouts[hidden], block);
}

void ThreeWayCast::check_options(const Plan& plan) const {
  check_row(plan, plan[dtype]);
  check_row(plan, storage_of(plan[fmt]));
  check_scales(plan, scales);
  if (!plan[precomputed_sf]) return;
  require(!plan[sf_only], "sf was given with sf_only; expected one of them");
  require(!plan[scales.packed], "sf was given with use_packed_ue8m0; expected f32 scales");
  require(plan[fmt] != e5m6, "sf was given for e5m6, which does not saturate; expected e4m3 or e2m1");
  require(!is_quantised(plan[dtype]), "sf was given for a quantised x; expected bf16, f16 or f32");
}

}  // namespace cukiln::quant
