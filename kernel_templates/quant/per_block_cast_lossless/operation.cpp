#include <bit>
#include "quant/casts.hpp"

namespace cukiln::quant {
namespace {

struct PerBlockCastLossless final : Operation {
  CastInput in{*this, {DType::i8, DType::e2m1}};
  Field<Format> fmt = only_e4m3(*this);
  Field<BlockSize> x_block_size = option<BlockSize>("x_block_size", "The block of x_sf").usual({1, 32});
  Field<BlockSize> out_block_size =
      option<BlockSize>("out_block_size", "The block of out_sf").usual({1, 128});
  ResultScales scales{*this};
  InputScales x_sf{in, in.num_tokens, x_block_size};
  Tensor out = in.result("out", "Quantised values", DType::e4m3);
  Tensor out_sf = scales.declare(in.scale_shape(out_block_size));

  PerBlockCastLossless()
      : Operation("quant.per_block_cast_lossless",
                  "Re-expresses e2m1 data as e4m3 under coarser scales, without changing a value") {
    cpp("(x, x_sf, PerBlockCastLosslessOptions options{x_block_size, out_block_size, "
        "use_tma_aligned_col_major_sf, use_packed_ue8m0}, out, out_sf)");
    python("(x+x_sf, fmt, x_block_size, out_block_size, " + kScaleFlags + ")");
    examples({"num_tokens=133 hidden=576",
              "num_tokens=261 hidden=352 x_sf_layout=packed out_block_size=128x128 "
              "use_tma_aligned_col_major_sf=true use_packed_ue8m0=true",
              "num_tokens=300 hidden=70 x_block_size=2x4 out_block_size=256x32"});
  }

  void infer(Call& call) const override {
    in.infer(call);
    x_sf.infer(call);
  }

  void prepare(Plan& plan) const override {
    const BlockSize from = plan[x_block_size];
    const BlockSize to = plan[out_block_size];
    const auto nests = [](unsigned inner, unsigned outer) {
      return std::has_single_bit(inner) && std::has_single_bit(outer) && inner <= outer && outer <= 1024;
    };
    require(nests(from[0], to[0]) && nests(from[1], to[1]) && from[1] >= 2, "x_block_size is ", from[0], "x",
            from[1], " and out_block_size is ", to[0], "x", to[1],
            "; expected powers of two up to 1024, at least 2 columns, and output sides no smaller than the "
            "input's");
    scales.check(plan, true);
    require(plan[x_sf.layout] != ScaleLayout::e4m3, "x_sf is e4m3; expected scales that are powers of two");
    in.check_row(plan, DType::i8);

    const i64 columns = plan[in.hidden], run = std::min(from[1], 16);
    const Patches patches{to[0] <= 32 ? Patch{.run = run, .rows = 4, .across = 32, .down = 8}
                                      : Patch{.run = run, .rows = 8, .across = 16, .down = 16},
                          {.run = run, .rows = 4, .across = 8, .down = 32}};
    patches.list(plan, [&](Patches::Variant variant) {
      plan.add(variant.id, "per_block_cast_lossless", x_sf.source_type(plan, in.type(plan, variant)),
               output_type(DType::e4m3, columns), variant.patch.type(columns), from[0], from[1], to[0], to[1],
               scales.storage(plan));
    });
  }

  void bind(const Call& call, Launches& launches) const override {
    const int rows = call.narrow(in.num_tokens);
    const auto variant = in.choose(call, launches);
    launches.add(variant.id, variant.patch.launch(rows, call[in.hidden]), x_sf.source(call),
                 matrix_of(call[out]), scales_of(call[out_sf]), rows, launches.faults());
  }

  void generate(const Call& call, host::Random& random) const override {
    Operation::generate(call, random);
    if (call[x_sf.tensor].dtype == DType::f32)
      host::Random::fill(call[x_sf.tensor], [&] { return std::exp2(random.integer(-7, 1)); });
  }

  void reference(const Call& call) const override {
    const reference::Matrix scale = x_sf.scales(call);
    const auto exponent = [&](auto row, auto column) {
      return std::isfinite(scale(row, column)) ? std::bit_cast<int>(scale(row, column)) >> 23 & 255 : 0;
    };
    in.area(call).for_each_block(call[out_block_size], [&](const reference::Area& part) {
      int shared = 0;
      part.for_each([&](auto row, auto column) { shared = std::max(shared, exponent(row, column) - 6); });
      reference::set_scale(call[out_sf], call[out_block_size], part.top, part.left,
                           std::bit_cast<float>(shared << 23));
      part.for_each([&](auto row, auto column) {
        const float value =
            std::ldexp(reference::element(call[in.x], row, column), exponent(row, column) - shared);
        reference::set_element(call[out], row, column, std::isfinite(scale(row, column)) ? value : NAN);
      });
    });
  }
};

const Registered<PerBlockCastLossless> kPerBlockCastLossless;

}  // namespace
}  // namespace cukiln::quant
