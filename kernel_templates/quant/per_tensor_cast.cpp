#include <algorithm>

#include "quant/cast_operation.hpp"
#include "quant/reference.hpp"

namespace cukiln::quant {
namespace {

class PerTensorCast final : public CastOperation {
 public:
  PerTensorCast()
      : CastOperation("quant.per_tensor_cast", "Quantises to e4m3 with one scale for the whole matrix",
                      {DType::bf16, DType::f16, DType::f32}) {}

  TensorField sf = input("sf", "A scale to use in place of the computed one").optional();
  TensorField out = output("out", "Quantised values");
  TensorField out_sf = output("out_sf", "The scale; zero for no rows").optional();

  Field<bool> round_sf = round_option();
  Field<bool> precomputed_sf = presence("precomputed_sf", sf);

  void layout(Layouts& layouts) const override {
    state_x(layouts, layouts.extent(num_tokens), layouts[hidden]);
    state_result(layouts, out, DType::e4m3);
    layouts.set(layouts[precomputed_sf] ? sf : out_sf, DType::f32, {1});
  }

  void prepare(Plan& plan) const override {
    if (plan[precomputed_sf]) return prepare_with_scales(plan, e4m3, kEverything);
    const std::int64_t columns = plan[hidden];
    const Patches patches{{.run = 8, .rows = 4, .across = 8, .threads = 512},
                          {.run = 16, .rows = 1, .across = 4, .threads = 256}};
    patches.list(plan, [&](Patches::Variant variant) {
      const std::string patch = variant.patch.type(columns);
      plan.add(kFindMaxima + variant.id, "quant/per_tensor_cast.cu", "find_maxima",
               input_type(plan[dtype], columns, variant.is_aligned()), patch);
      plan.add(variant.id, "quant/per_tensor_cast.cu", "per_tensor_cast",
               input_type(plan[dtype], columns, variant.is_aligned()), output_type(DType::e4m3, columns),
               patch, plan[round_sf]);
    });
  }

  void bind(const Call& call, Launches& launches) const override {
    if (call[precomputed_sf]) return bind_with_scales(call, launches, call[sf], call[out]);
    const int rows = row_count(call[num_tokens]);
    const auto variant = Patches::choose(launches, rows, alignment_of(call[x]) >= 16);
    auto* maxima = launches.workspace<float>(kPerTensorCastWorkspaceBytes);
    const LaunchConfig all = variant.patch.launch(rows, call[hidden]);
    const std::int64_t blocks = all.grid.x;
    const std::int64_t finders = std::min(blocks, variant.patch.threads);

    launches.add(kFindMaxima + variant.id, {.grid = finders, .block = all.block}, MatrixArgument(call[x]),
                 maxima, rows, static_cast<std::uint32_t>(blocks));
    launches.add(variant.id,
                 {.grid = std::max<std::int64_t>(blocks, 1), .block = all.block, .pdl = rows != 0},
                 MatrixArgument(call[x]), maxima, static_cast<int>(finders), MatrixArgument(call[out]),
                 call[out_sf].data, rows);
  }

  void reference(const Call& call) const override {
    const auto area = reference::whole(call[num_tokens], call[hidden]);
    const reference::Matrix values = reference::dequantised(call[x]);
    const TensorView scale(call[call[precomputed_sf] ? sf : out_sf].data, DType::f32, {1, 1});
    if (call[precomputed_sf])
      return reference::quantise_with_scales(area, values, scale, kEverything, call[out]);
    host::Elements(scale).set(0, 0, 0);
    reference::Quantiser{e4m3, kEverything, call[round_sf]}(area, values, call[out], scale);
  }

  std::vector<std::string> examples() const override {
    return {"num_tokens=133 hidden=576", "num_tokens=3 hidden=201 dtype=f16 precomputed_sf=true"};
  }

 private:
  static constexpr int kFindMaxima = 8;
  static constexpr BlockSize kEverything = {kMaxRows, kMaxColumns};
};

const Registration kPerTensorCast = registration<PerTensorCast>();

}  // namespace

void per_tensor_cast(Runtime& runtime, Stream stream, const TensorView& x,
                     const PerTensorCastOptions& options, const TensorView& out, const TensorView& out_sf,
                     Workspace workspace) {
  const auto& op = described<PerTensorCast>();
  Call call(op);
  call.set(op.x, x);
  call.set(op.round_sf, options.round_sf);
  call.set(op.out, out);
  call.set(op.out_sf, out_sf);
  call.workspace = workspace;
  detail::run(runtime, stream, call);
}

void per_tensor_cast_with_precomputed_sf(Runtime& runtime, Stream stream, const TensorView& x,
                                         const TensorView& sf, const TensorView& out) {
  const auto& op = described<PerTensorCast>();
  Call call(op);
  call.set(op.x, x);
  call.set(op.sf, sf);
  call.set(op.out, out);
  detail::run(runtime, stream, call);
}

}  // namespace cukiln::quant
