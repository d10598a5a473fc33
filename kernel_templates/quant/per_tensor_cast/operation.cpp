#include "quant/casts.hpp"

namespace cukiln::quant {
namespace {

struct PerTensorCast final : Operation {
  static constexpr int kFindMaxima = 8;
  static constexpr BlockSize kEverything = {kMaxRows, kMaxColumns};

  CastInput in{*this, kPlain};
  Field<Format> fmt = only_e4m3(*this);
  Flag round_sf = round_flag(*this);
  Tensor sf = input("sf", "A scale to use in place of the computed one", DType::f32, {1})
                  .optional("precomputed_sf")
                  .uniform(0.01, 1);
  Tensor out = in.result("out", "Quantised values", DType::e4m3);
  Tensor out_sf = output("out_sf", "The scale; zero for no rows", sf).when(!sf.given());

  PerTensorCast()
      : Operation("quant.per_tensor_cast", "Quantises to e4m3 with one scale for the whole matrix") {
    cpp("(x, PerTensorCastOptions options{round_sf}, out, out_sf, workspace)");
    cpp("*_with_precomputed_sf(x, sf, out)");
    python("(x, fmt, round_sf) -> out, out_sf; sf = None");
    python("*_with_precomputed_sf(x, fmt, sf = ...) -> out; round_sf = None");
    examples({"num_tokens=133 hidden=576", "num_tokens=3 hidden=201 dtype=f16 precomputed_sf=true"});
  }

  void prepare(Plan& plan) const override {
    if (plan.has(sf)) return in.prepare_with_scales(plan, e4m3, kEverything);
    const Patches patches{{.run = 8, .rows = 4, .across = 8, .threads = 512},
                          {.run = 16, .rows = 1, .across = 4, .threads = 256}};
    patches.list(plan, [&](Patches::Variant variant) {
      const std::string patch = variant.patch.type(plan[in.hidden]);
      plan.add(kFindMaxima + variant.id, "find_maxima", in.type(plan, variant), patch);
      plan.add(variant.id, "per_tensor_cast", in.type(plan, variant),
               output_type(DType::e4m3, plan[in.hidden]), patch, plan[round_sf]);
    });
  }

  void bind(const Call& call, Launches& launches) const override {
    if (call.has(sf)) return in.bind_with_scales(call, launches, sf, out);
    const int rows = call.narrow(in.num_tokens);
    const auto variant = in.choose(call, launches);
    auto* maxima = launches.workspace<float>(kPerTensorCastWorkspaceBytes);
    const LaunchConfig all = variant.patch.launch(rows, call[in.hidden]);
    const i64 blocks = all.grid.x, finders = std::min(blocks, variant.patch.threads);
    launches.add(kFindMaxima + variant.id, {.grid = finders, .block = all.block}, matrix_of(call[in.x]),
                 maxima, rows, static_cast<u32>(blocks));
    launches.add(variant.id, {.grid = std::max<i64>(blocks, 1), .block = all.block, .pdl = rows != 0},
                 matrix_of(call[in.x]), maxima, static_cast<int>(finders), matrix_of(call[out]),
                 call.data(out_sf), rows);
  }

  void reference(const Call& call) const override {
    const reference::Matrix values = reference::dequantised(call[in.x]);
    const TensorView scale(call[call.has(sf) ? sf : out_sf].data, DType::f32, {1, 1});
    if (call.has(sf))
      return reference::quantise_with_scales(in.area(call), values, scale, kEverything, call[out]);
    host::Elements(scale).set(0, 0, 0);
    reference::Quantiser{e4m3, kEverything, call[round_sf]}(in.area(call), values, call[out], scale);
  }
};

const Registered<PerTensorCast> kPerTensorCast;

}  // namespace
}  // namespace cukiln::quant
