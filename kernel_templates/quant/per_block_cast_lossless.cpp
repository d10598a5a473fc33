#include <algorithm>
#include <bit>
#include <cmath>

#include "quant/cast_operation.hpp"
#include "quant/reference.hpp"

namespace cukiln::quant {
namespace {

class PerBlockCastLossless final : public CastOperation {
 public:
  PerBlockCastLossless()
      : CastOperation("quant.per_block_cast_lossless",
                      "Re-expresses e2m1 data as e4m3 under coarser scales, without changing a value",
                      {DType::i8}) {}

  InputScales x_sf = input_scales();
  TensorField out = output("out", "e4m3 values");
  TensorField out_sf = output("out_sf", "Scales");

  Field<BlockSize> x_block_size = option<BlockSize>("x_block_size", "The block of x_sf").usual({1, 32});
  Field<BlockSize> out_block_size =
      option<BlockSize>("out_block_size", "The block of out_sf").usual({1, 128});
  ScaleOptions scales = scale_options();

  void infer(Call& call) const override {
    CastOperation::infer(call);
    x_sf.infer(call);
  }

  void layout(Layouts& layouts) const override {
    const Extent rows = layouts.extent(num_tokens);
    state_x(layouts, rows, layouts[hidden]);
    x_sf.state(layouts, rows, layouts[hidden], layouts[x_block_size]);
    state_result(layouts, out, DType::e4m3);
    set_scales(layouts, out_sf, scales.layout(layouts.values), rows, layouts[hidden],
               layouts[out_block_size]);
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
    require(!plan[scales.packed] || plan[scales.column_major],
            "use_packed_ue8m0 needs use_tma_aligned_col_major_sf");
    check_row(plan, DType::i8);

    const std::int64_t columns = plan[hidden];
    const std::int64_t run = std::min(from[1], 16);
    const Patch tall{.run = run, .rows = 4, .across = 8, .down = 32};
    const Patches patches{to[0] <= 32 ? Patch{.run = run, .rows = 4, .across = 32, .down = 8}
                                      : Patch{.run = run, .rows = 8, .across = 16, .down = 16},
                          tall};
    patches.list(plan, [&](Patches::Variant variant) {
      plan.add(variant.id, "quant/per_block_cast_lossless.cu", "per_block_cast_lossless",
               x_sf.source_type(plan.values(), input_type(DType::i8, columns, variant.is_aligned()), from),
               output_type(DType::e4m3, columns), variant.patch.type(columns), from[0], from[1], to[0], to[1],
               plan[scales.packed]);
    });
  }

  void bind(const Call& call, Launches& launches) const override {
    const std::int64_t rows = call[num_tokens];
    const auto variant = Patches::choose(launches, rows, alignment_of(call[x]) >= 16);
    launches.add(variant.id, variant.patch.launch(rows, call[hidden]),
                 SourceArgument(call[x], call[x_sf.tensor]), MatrixArgument(call[out]),
                 ScalesArgument(call[out_sf]), row_count(rows), launches.faults());
  }

  void generate(const Call& call, host::Random& random) const override {
    CastOperation::generate(call, random);
    if (call[x_sf.tensor].dtype == DType::f32)
      host::Random::fill(call[x_sf.tensor], [&] { return std::exp2(random.integer(-7, 1)); });
  }

  void reference(const Call& call) const override {
    const auto scale = [&](auto row, auto column) {
      return reference::scale(call[x_sf.tensor], call[x_block_size], row, column);
    };
    const auto exponent = [&](auto row, auto column) {
      return std::isfinite(scale(row, column)) ? std::bit_cast<int>(scale(row, column)) >> 23 & 255 : 0;
    };
    reference::whole(call[num_tokens], call[hidden])
        .for_each_block(call[out_block_size], [&](const reference::Area& part) {
          int shared = 0;
          part.for_each([&](auto row, auto column) { shared = std::max(shared, exponent(row, column) - 6); });
          reference::set_scale(call[out_sf], call[out_block_size], part.top, part.left,
                               std::bit_cast<float>(shared << 23));
          part.for_each([&](auto row, auto column) {
            const float value =
                std::ldexp(reference::element(call[x], row, column), exponent(row, column) - shared);
            reference::set_element(call[out], row, column, std::isfinite(scale(row, column)) ? value : NAN);
          });
        });
  }

  std::vector<std::string> examples() const override {
    return {
        "num_tokens=133 hidden=576",
        "num_tokens=261 hidden=352 x_sf_layout=packed out_block_size=128x128 "
        "use_tma_aligned_col_major_sf=true use_packed_ue8m0=true",
        "num_tokens=300 hidden=70 x_block_size=2x4 out_block_size=256x32",
    };
  }
};

const Registration kPerBlockCastLossless = registration<PerBlockCastLossless>();

}  // namespace

void per_block_cast_lossless(Runtime& runtime, Stream stream, const TensorView& x, const TensorView& x_sf,
                             const PerBlockCastLosslessOptions& options, const TensorView& out,
                             const TensorView& out_sf) {
  const auto& op = described<PerBlockCastLossless>();
  Call call(op);
  call.set(op.x, x);
  call.set(op.x_sf.tensor, x_sf);
  call.set(op.x_block_size, options.x_block_size);
  call.set(op.out_block_size, options.out_block_size);
  call.set(op.scales.column_major, options.use_tma_aligned_col_major_sf);
  call.set(op.scales.packed, options.use_packed_ue8m0);
  call.set(op.out, out);
  call.set(op.out_sf, out_sf);
  detail::run(runtime, stream, call);
}

}  // namespace cukiln::quant
