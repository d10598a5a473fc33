#include "quant/casts.hpp"

namespace cukiln::quant {
namespace {

struct CastBack final : Operation {
  CastInput in{*this, {DType::e4m3, DType::i8, DType::u8, DType::e2m1}};
  Field<BlockSize> x_block_size =
      option<BlockSize>("x_block_size", "The block of x_sf; without one, x is only decoded")
          .optional()
          .usual({1, 128});
  Type out_dtype = option<DType>("out_dtype", "The dtype of out").one_of(kPlain).usual(DType::bf16);
  InputScales x_sf{in, in.num_tokens, x_block_size, is_set(x_block_size)};
  Tensor out = in.result("out", "Each element times the scale of its block", out_dtype).shows(out_dtype);

  CastBack() : Operation("quant.cast_back", "Dequantises e4m3, e2m1 or e5m6 data") {
    cpp("(x, x_sf, CastBackOptions options{x_block_size = {1, 128}}, out); x_block_size = x_sf ? "
        "std::optional(options.x_block_size) : std::nullopt");
    python("_*(x+x_sf, x_block_size, out_dtype)");
    examples({"num_tokens=133 hidden=576",
              "num_tokens=261 hidden=208 x_block_size=32x1 x_sf_layout=token_packed",
              "num_tokens=9 hidden=80 dtype=i8 x_block_size=1x16 x_sf_layout=e4m3",
              "num_tokens=261 hidden=208 x_block_size=128x1",
              "num_tokens=9 hidden=70 dtype=i8 x_block_size=3x5 x_sf_layout=col out_dtype=f16",
              "num_tokens=131 hidden=576 dtype=u8 x_block_size=1x576 x_sf_layout=packed out_dtype=f32",
              "num_tokens=5 hidden=64 dtype=i8 x_block_size=none out_dtype=f32",
              "num_tokens=70 hidden=2880 dtype=e2m1 x_block_size=1x32 x_sf_layout=ue8m0"});
  }

  void infer(Call& call) const override {
    in.infer(call);
    x_sf.infer(call);
  }

  void prepare(Plan& plan) const override {
    in.check_row(plan, plan[in.dtype]);
    const i64 columns = plan[in.hidden], run = 16 / size_of(plan[out_dtype]);
    const Patches patches{
        {.run = run, .rows = run == 4 && !has_column_scales(plan) ? 2 : 4, .across = 8, .threads = 256}};
    patches.list(plan, [&](Patches::Variant variant) {
      plan.add(
          variant.id, "cast_back",
          x_sf.source_type(plan, in.type(plan, variant), variant.is_aligned() && has_column_scales(plan)),
          output_type(plan[out_dtype], columns), variant.patch.type(columns));
    });
  }

  void bind(const Call& call, Launches& launches) const override {
    const bool has_dense_scales = call[x_sf.tensor].strides[1] == 1 && alignment_of(call[x_sf.tensor]) >= 16;
    const bool is_aligned = alignment_of(call[in.x]) >= 16 && (has_dense_scales || !has_column_scales(call));
    in.launch(call, launches, Patches::choose(launches, call[in.num_tokens], is_aligned), x_sf.source(call),
              matrix_of(call[out]));
  }

  void reference(const Call& call) const override {
    const reference::Matrix value = x_sf.dequantised(call);
    in.area(call).for_each(
        [&](i64 row, i64 column) { reference::set_element(call[out], row, column, value(row, column)); });
  }

  /// Then a run's f32 scales are loaded as a vector.
  bool has_column_scales(const Values& values) const {
    return values[x_block_size][1] == 1 &&
           (values[x_sf.layout] <= ScaleLayout::col || values[x_sf.layout] == ScaleLayout::token_packed);
  }
};

const Registered<CastBack> kCastBack;

}  // namespace
}  // namespace cukiln::quant
