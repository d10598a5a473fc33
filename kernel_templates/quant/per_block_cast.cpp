#include "quant/cast_operation.hpp"
#include "quant/reference.hpp"

namespace cukiln::quant {
namespace {

class PerBlockCast final : public ThreeWayCast {
 public:
  PerBlockCast()
      : ThreeWayCast("quant.per_block_cast", "Quantises with one scale per block of rows and columns",
                     {DType::bf16, DType::f16, DType::f32}) {
    fmt.one_of({e4m3, e2m1});
  }

  Field<BlockSize> block_size =
      option<BlockSize>("block_size", "Rows and columns that share a scale").usual({128, 128});

  void layout(Layouts& layouts) const override { state_tensors(layouts, layouts[block_size]); }

  void prepare(Plan& plan) const override {
    const BlockSize block = plan[block_size];
    for (const int side : block) {
      require(side == 32 || side == 64 || side == 128, "block_size is ", block[0], "x", block[1],
              "; expected sides of 32, 64 or 128");
    }
    check_options(plan);
    if (plan[precomputed_sf]) return prepare_with_scales(plan, plan[fmt], block);

    const std::int64_t columns = plan[hidden];
    const std::int64_t run = 32 / size_of(plan[dtype]);
    const Patches patches{block[0] == 128 ? Patch{.run = run, .rows = 4, .across = 128 / run, .down = 32}
                                          : Patch{.run = 8, .rows = block[0] / 8, .across = 32, .down = 8}};
    patches.list(plan, [&](Patches::Variant variant) {
      plan.add(variant.id, "quant/per_block_cast.cu", "per_block_cast",
               input_type(plan[dtype], columns, variant.is_aligned()),
               output_type(storage_of(plan[fmt]), columns), variant.patch.type(columns), block[0], block[1],
               plan[scales.round], plan[scales.packed], !plan[sf_only]);
    });
  }

  void bind(const Call& call, Launches& launches) const override {
    if (call[precomputed_sf]) return bind_with_scales(call, launches, call[sf], call[out]);
    const std::int64_t rows = call[num_tokens];
    const auto variant = Patches::choose(launches, rows, alignment_of(call[x]) >= 16);
    launches.add(variant.id, variant.patch.launch(rows, call[hidden]), MatrixArgument(call[x]),
                 MatrixArgument(call[out]), ScalesArgument(call[out_sf]), row_count(rows));
  }

  void reference(const Call& call) const override {
    const auto area = reference::whole(call[num_tokens], call[hidden]);
    const reference::Matrix values = reference::dequantised(call[x]);
    if (call[precomputed_sf]) {
      return reference::quantise_with_scales(area, values, call[sf], call[block_size], call[out]);
    }
    reference::Quantiser{call[fmt], call[block_size], call[scales.round]}(area, values, call[out],
                                                                          call[out_sf]);
  }

  std::vector<std::string> examples() const override {
    return {
        "num_tokens=261 hidden=576",
        "num_tokens=131 hidden=202 dtype=f32 fmt=e2m1 block_size=32x32 use_tma_aligned_col_major_sf=true "
        "round_sf=true use_packed_ue8m0=true",
        "num_tokens=70 hidden=200 dtype=f16 block_size=64x128 sf_only=true",
    };
  }

  void run(Runtime& runtime, Stream stream, Call& call, const TensorView& values,
           const PerBlockCastOptions& options) const {
    call.set(x, values);
    call.set(fmt, options.fmt);
    call.set(block_size, options.block_size);
    scales.set(call, options);
    detail::run(runtime, stream, call);
  }
};

const Registration kPerBlockCast = registration<PerBlockCast>();

}  // namespace

void per_block_cast(Runtime& runtime, Stream stream, const TensorView& x, const PerBlockCastOptions& options,
                    const TensorView& out, const TensorView& out_sf) {
  const auto& op = described<PerBlockCast>();
  Call call(op);
  call.set(op.out, out);
  call.set(op.out_sf, out_sf);
  op.run(runtime, stream, call, x, options);
}

void per_block_cast_with_sf_only(Runtime& runtime, Stream stream, const TensorView& x,
                                 const PerBlockCastOptions& options, const TensorView& out_sf) {
  const auto& op = described<PerBlockCast>();
  Call call(op);
  call.set(op.sf_only, true);
  call.set(op.out_sf, out_sf);
  op.run(runtime, stream, call, x, options);
}

void per_block_cast_with_precomputed_sf(Runtime& runtime, Stream stream, const TensorView& x,
                                        const TensorView& sf, const PerBlockCastOptions& options,
                                        const TensorView& out) {
  const auto& op = described<PerBlockCast>();
  Call call(op);
  call.set(op.sf, sf);
  call.set(op.out, out);
  op.run(runtime, stream, call, x, options);
}

}  // namespace cukiln::quant
