#include "quant/casts.hpp"

namespace cukiln::quant {
namespace {

void draw_values(const TensorView& view, const Call& /*call*/, host::Random& random) {
  if (is_fp4(view.dtype)) {
    view.dtype == DType::i8 ? random.fill_integers(view, -128, 128) : random.fill_integers(view, 0, 256);
  } else if (view.dtype == DType::u8) {
    // Without these bits no e5m6 exponent is all ones, wherever in a byte it falls.
    host::Random::fill(view, [&] { return static_cast<double>(random.bits() & 0xEE); });
  } else {
    random.fill_normal(view, 0, view.dtype == DType::e4m3 ? 8 : 1);
  }
}

void draw_scales(const TensorView& view, const Call& /*call*/, host::Random& random) {
  host::Random::fill(view, [&] {
    return view.dtype == DType::i32 ? static_cast<double>(0x78787878 | (random.bits() & 0x07070707))
                                    : std::exp2(random.uniform(-7, 0));
  });
}

}  // namespace

CastInput::CastInput(Operation& owner, std::initializer_list<DType> dtypes, i64 row_parts,
                     bool is_overwritten)
    : op(owner),
      parts(row_parts),
      dtype(op.dtypes("dtype", "The dtype of x; i8 holds e2m1 and u8 holds e5m6", dtypes)),
      x(is_overwritten ? op.inout("x", "Values", dtype, {num_tokens, hidden})
                       : op.input("x", parts == 1 ? "Values" : "Each row's gates, then as many linear terms",
                                  dtype, {num_tokens, stored(dtype, columns)})) {
  x.any_row_stride().drawn(draw_values);
  if (std::ranges::count(dtypes, DType::u8) != 0) x.aligned(kit::choose(equal(dtype, DType::u8), 4, 1));
}

Formula CastInput::stored(const Formula& dtype, const Formula& values) {
  if (dtype.kind() != Formula::Kind::field) return values;
  const auto may_be = [&](DType type) { return dtype.field().accepts(to_bits(type)); };
  Formula unless_fp4 =
      may_be(DType::u8) ? kit::choose(equal(dtype, DType::u8), values * 3 / 2, values) : values;
  if (!may_be(DType::i8)) return unless_fp4;
  return kit::choose(equal(dtype, DType::i8) || equal(dtype, DType::e2m1), values / 2, unless_fp4);
}

void CastInput::infer(Call& call) const {
  const TensorView& given = call.ranked(x, 2);
  const i64 values = given.shape[1] * 8 * size_of(given.dtype) / bits_per_value(given.dtype);
  op.require(values % parts == 0, "x has ", values, " columns; expected as many gates as linear terms");
  call.set(hidden, values / parts);
}

void CastInput::check_row(const Plan& plan, DType type) const {
  op.require(!is_fp4(type) || plan[hidden] % 2 == 0, "hidden is ", plan[hidden], "; e2m1 needs it even");
  op.require(type != DType::u8 || plan[hidden] % 8 == 0, "hidden is ", plan[hidden],
             "; e5m6 needs a multiple of 8");
}

void CastInput::check_group(const Plan& plan, i64 group) const {
  op.require(is_lane_group(group) || group == plan[hidden], "num_per_channels is ", group,
             "; expected 16, 32, 64, 128, or hidden (", plan[hidden], ")");
}

void CastInput::prepare_with_scales(Plan& plan, Format format, BlockSize block, const char* storage) const {
  Patches{{.run = 16, .rows = 1, .across = 4, .threads = 256}}.list(plan, [&](Patches::Variant variant) {
    plan.add(variant.id, {"cast_with_scales", "cast_with_scales.cu"}, type(plan, variant),
             output_type(storage_of(format), plan[hidden]), variant.patch.type(plan[hidden]), block[0],
             block[1], storage);
  });
}

InputScales::InputScales(const CastInput& of, const Formula& rows, Block shared_by, const Formula& when)
    : x(of.x),
      columns(of.columns),
      block(std::move(shared_by)),
      layout(of.op.inferred<ScaleLayout>("x_sf_layout", "The layout of x_sf").defaults_to(ScaleLayout::row)),
      tensor(of.op.input("x_sf", "The scales of a quantised x",
                         choose(equal(layout, ScaleLayout::ue8m0), DType::ue8m0,
                                choose(equal(layout, ScaleLayout::e4m3), DType::e4m3, DType::f32)),
                         {ceil_div(rows, block.rows), ceil_div(of.columns, block.columns)})) {
  tensor.when(when).any_strides().drawn(draw_scales);
  const Shape shape = tensor.info().forms.front().shape;
  const Formula is_packed = equal(layout, ScaleLayout::packed);
  with_scale_layouts(tensor, equal(layout, ScaleLayout::col) || is_packed, is_packed);
  tensor.or_when(equal(layout, ScaleLayout::token_packed), DType::i32, {ceil_div(shape[0], 4), shape[1]})
      .any_strides();
}

void InputScales::infer(Call& call) const {
  if (!call.has(tensor)) return;
  const TensorView& given = call.ranked(tensor, 2);
  const bool is_column_major = given.strides[0] == 1 && given.strides[1] != 1;
  const bool has_word_for_each_column =
      block.columns(call) == 1 && given.shape[1] == columns(call) && given.shape[1] > 1;
  call.set(layout, given.dtype == DType::i32
                       ? has_word_for_each_column ? ScaleLayout::token_packed : ScaleLayout::packed
                   : given.dtype == DType::ue8m0 ? ScaleLayout::ue8m0
                   : given.dtype == DType::e4m3  ? ScaleLayout::e4m3
                   : is_column_major             ? ScaleLayout::col
                                                 : ScaleLayout::row);
}

std::string InputScales::source_type(const Plan& plan, const std::string& elements, bool is_dense) const {
  if (!plan.has(tensor)) return device_type("Unscaled", elements);
  return device_type("Scaled", elements, block.rows(plan), block.columns(plan),
                     plan[layout] == ScaleLayout::token_packed
                         ? "ScaleStorage::packed_rows"
                         : storage_name(from_bits<DType>(tensor.info().form(plan).dtype(plan))),
                     is_dense);
}

reference::Matrix InputScales::scales(const Call& call) const {
  const BlockSize size = block(call);
  const TensorView view = call[tensor];
  if (call[layout] != ScaleLayout::token_packed)
    return [=](i64 row, i64 column) { return reference::scale(view, size, row, column); };
  return [=](i64 row, i64 column) {
    return reference::scale(reference::swapped(view), {size[1], size[0]}, column, row);
  };
}

reference::Matrix InputScales::dequantised(const Call& call) const {
  return [data = call[x], scale = scales(call)](i64 row, i64 column) {
    return reference::element(data, row, column) * scale(row, column);
  };
}

Tensor ThreeWayResults::declare_sf() const {
  const Tensor given =
      in.op.input("sf", "Scales to use in place of computed ones", scales.plain_dtype, in.scale_shape(block));
  return with_scale_layouts(given.optional("precomputed_sf").drawn(draw_scales), scales.flags.column_major,
                            false, scales.rows_in_16_bytes);
}

Tensor ThreeWayResults::declare_out() const {
  return in.result("out", "Quantised values", DType::e4m3)
      .when(!sf_only)
      .shows(out_dtype)
      .or_when(equal(fmt, e2m1), or_else(out_dtype, DType::i8), {in.num_tokens, in.hidden / 2})
      .aligned(16)
      .or_when(equal(fmt, e5m6), DType::u8, {in.num_tokens, in.hidden * 3 / 2})
      .aligned(16);
}

void ThreeWayResults::sign(const std::string& options, const std::string& first,
                           const std::string& last) const {
  const std::string named = options.substr(0, options.find('{'));
  in.op.cpp("(x, " + options + ", out, out_sf)");
  in.op.cpp("*_with_sf_only(x, " + named + ", out_sf); sf_only = true");
  in.op.cpp("*_with_precomputed_sf(x, sf, " + named + ", out)");
  in.op.python(concat("(", first, last, ") -> out, out_sf; sf = None; sf_only = None"));
  in.op.python(concat("*_with_sf_only(", first, last, ") -> out_sf; sf = None; sf_only = True"));
  in.op.python(concat("*_with_precomputed_sf(", first, "sf = ..., ", last, ") -> out; sf_only = None"));
}

bool ThreeWayResults::prepare(Plan& plan) const {
  const Operation& op = in.op;
  in.check_row(plan, plan[in.dtype]);
  in.check_row(plan, storage_of(plan[fmt]));
  scales.check(plan);
  op.require(plan[fmt] != e5m6 || plan[scales.dtype] != DType::e4m3,
             "sf_dtype is e4m3, under which e5m6 could overflow");
  if (!plan.has(sf)) return true;
  op.require(!plan[sf_only], "sf was given with sf_only; expected one of them");
  op.require(!plan[scales.flags.packed],
             "sf was given with use_packed_ue8m0; expected scales that are not packed");
  op.require(plan[fmt] != e5m6, "sf was given for e5m6, which does not saturate; expected e4m3 or e2m1");
  op.require(!is_quantised(plan[in.dtype]), "sf was given for a quantised x; expected bf16, f16 or f32");
  in.prepare_with_scales(plan, plan[fmt], block(plan), scales.storage(plan));
  return false;
}

void ThreeWayResults::reference(const Call& call, const reference::Matrix& input_scale,
                                std::optional<u32> seed) const {
  const reference::Matrix values = reference::dequantised(call[in.x]);
  if (call.has(sf))
    return reference::quantise_with_scales(in.area(call), values, call[sf], block(call), call[out]);
  reference::Quantiser{call[fmt], block(call), call[scales.flags.round], amax_floor(call), input_scale, seed}(
      in.area(call), values, call[out], call[out_sf]);
}

}  // namespace cukiln::quant
