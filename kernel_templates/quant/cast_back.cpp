#include "quant/cast_operation.hpp"
#include "quant/reference.hpp"

namespace cukiln::quant {
namespace {

class CastBack final : public CastOperation {
 public:
  CastBack()
      : CastOperation("quant.cast_back", "Dequantises e4m3, e2m1 or e5m6 data",
                      {DType::e4m3, DType::i8, DType::u8}) {}

  InputScales x_sf = input_scales();
  TensorField out = output("out", "Each element times the scale of its block");

  Field<BlockSize> x_block_size =
      option<BlockSize>("x_block_size", "The block of x_sf; without one, x is only decoded")
          .optional()
          .usual({1, 128});
  Field<DType> out_dtype = option<DType>("out_dtype", "The dtype of out")
                               .one_of({DType::bf16, DType::f16, DType::f32})
                               .usual(DType::bf16);

  void infer(Call& call) const override {
    CastOperation::infer(call);
    x_sf.infer(call);
  }

  void layout(Layouts& layouts) const override {
    state_x(layouts, layouts.extent(num_tokens), layouts[hidden]);
    x_sf.state(layouts, layouts.extent(num_tokens), layouts[hidden], if_set(layouts.values, x_block_size));
    state_result(layouts, out, layouts[out_dtype]);
  }

  void prepare(Plan& plan) const override {
    check_row(plan, plan[dtype]);
    const std::int64_t columns = plan[hidden];
    const std::int64_t run = 16 / size_of(plan[out_dtype]);
    const Patches patches{{.run = run,
                           .rows = run == 4 && !has_column_scales(plan.values()) ? 2 : 4,
                           .across = 8,
                           .threads = 256}};
    patches.list(plan, [&](Patches::Variant variant) {
      const std::string source = x_sf.source_type(
          plan.values(), input_type(plan[dtype], columns, variant.is_aligned()),
          if_set(plan.values(), x_block_size), variant.is_aligned() && has_column_scales(plan.values()));
      plan.add(variant.id, "quant/cast_back.cu", "cast_back", source, output_type(plan[out_dtype], columns),
               variant.patch.type(columns));
    });
  }

  void bind(const Call& call, Launches& launches) const override {
    const TensorView& scales = call[x_sf.tensor];
    const bool has_dense_scales = scales.strides[1] == 1 && alignment_of(scales) >= 16;
    const auto variant =
        Patches::choose(launches, call[num_tokens],
                        alignment_of(call[x]) >= 16 && (has_dense_scales || !has_column_scales(call.values)));
    launches.add(variant.id, variant.patch.launch(call[num_tokens], call[hidden]),
                 SourceArgument(call[x], scales), MatrixArgument(call[out]), row_count(call[num_tokens]));
  }

  void reference(const Call& call) const override {
    const reference::Matrix value = reference::dequantised(call[x], call[x_sf.tensor], call[x_block_size]);
    reference::whole(call[num_tokens], call[hidden]).for_each([&](auto row, auto column) {
      reference::set_element(call[out], row, column, value(row, column));
    });
  }

  std::vector<std::string> examples() const override {
    return {
        "num_tokens=133 hidden=576",
        "num_tokens=261 hidden=208 x_block_size=128x1",
        "num_tokens=9 hidden=70 dtype=i8 x_block_size=3x5 x_sf_layout=col out_dtype=f16",
        "num_tokens=131 hidden=576 dtype=u8 x_block_size=1x576 x_sf_layout=packed out_dtype=f32",
        "num_tokens=5 hidden=64 dtype=i8 x_block_size=none out_dtype=f32",
    };
  }

 private:
  /// Then a run's f32 scales are loaded as a vector.
  bool has_column_scales(const Values& values) const {
    return values[x_block_size][1] == 1 && values[x_sf.layout] != ScaleLayout::packed;
  }
};

const Registration kCastBack = registration<CastBack>();

}  // namespace

void cast_back(Runtime& runtime, Stream stream, const TensorView& x, const TensorView& x_sf,
               const CastBackOptions& options, const TensorView& out) {
  const auto& op = described<CastBack>();
  Call call(op);
  call.set(op.x, x);
  call.set(op.x_sf.tensor, x_sf);
  if (x_sf) call.set(op.x_block_size, options.x_block_size);
  call.set(op.out_dtype, out.dtype);
  call.set(op.out, out);
  detail::run(runtime, stream, call);
}

}  // namespace cukiln::quant
