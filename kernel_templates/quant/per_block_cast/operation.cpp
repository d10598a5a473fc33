#include "quant/casts.hpp"

namespace cukiln::quant {
namespace {

struct PerBlockCast final : Operation {
  CastInput in{*this, kPlain};
  Field<BlockSize> block_size =
      option<BlockSize>("block_size", "Rows and columns that share a scale: 32, 64 or 128 each")
          .usual({128, 128});
  ThreeWayResults to{in, block_size};

  PerBlockCast()
      : Operation("quant.per_block_cast", "Quantises with one scale per block of rows and columns") {
    to.fmt.one_of({e4m3, e2m1});
    to.sign("PerBlockCastOptions options{fmt, block_size, " + kScaleFlags + ", sf_clamp_min}",
            "x, fmt, block_size, ", kScaleFlags);
    examples(
        {"num_tokens=261 hidden=576",
         "num_tokens=150 hidden=200 fmt=e2m1 block_size=128x32 round_sf=true use_packed_ue8m0=true",
         "num_tokens=131 hidden=202 dtype=f32 fmt=e2m1 block_size=32x32 use_tma_aligned_col_major_sf=true "
         "round_sf=true use_packed_ue8m0=true",
         "num_tokens=70 hidden=200 dtype=f16 block_size=64x128 sf_only=true"});
  }

  void prepare(Plan& plan) const override {
    const BlockSize block = plan[block_size];
    for (const int side : block) {
      require(side == 32 || side == 64 || side == 128, "block_size is ", block[0], "x", block[1],
              "; expected sides of 32, 64 or 128");
    }
    if (!to.prepare(plan)) return;
    const i64 columns = plan[in.hidden], run = 32 / size_of(plan[in.dtype]);
    const Patches patches{block[0] == 128 ? Patch{.run = run, .rows = 4, .across = 128 / run, .down = 32}
                                          : Patch{.run = 8, .rows = block[0] / 8, .across = 32, .down = 8}};
    patches.list(plan, [&](Patches::Variant variant) {
      plan.add(variant.id, "per_block_cast", in.type(plan, variant, plan[to.fmt] == e2m1),
               output_type(storage_of(plan[to.fmt]), columns), variant.patch.type(columns), block[0],
               block[1], plan[to.scales.flags.round], to.scales.storage(plan), !plan[to.sf_only]);
    });
  }

  void bind(const Call& call, Launches& launches) const override {
    if (call.has(to.sf)) return in.bind_with_scales(call, launches, to.sf, to.out);
    in.launch(call, launches, in.choose(call, launches), matrix_of(call[in.x]), matrix_of(call[to.out]),
              scales_of(call[to.out_sf]), to.amax_floor(call));
  }

  void reference(const Call& call) const override { to.reference(call); }
};

const Registered<PerBlockCast> kPerBlockCast;

}  // namespace
}  // namespace cukiln::quant
