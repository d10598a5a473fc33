#include <algorithm>

#include "quant/per_channel_operation.hpp"
#include "quant/swiglu.hpp"

namespace cukiln::quant {
namespace {

class SwigluPerChannel final : public WithSwiglu<PerChannelOperation> {
 public:
  SwigluPerChannel()
      : WithSwiglu("quant.swiglu_forward_and_per_channel_cast_and_transpose",
                   "SwiGLU, then quantises each column to e4m3 by groups of rows, and transposes the data",
                   {DType::bf16, DType::f16, DType::f32}) {}

  Field<bool> without_transpose = flag("without_transpose", "Leave out as (num_tokens, hidden)");

  void layout(Layouts& layouts) const override {
    state_x(layouts, layouts.extent(num_tokens), 2 * layouts[hidden]);
    state_results(layouts);
  }

  void prepare(Plan& plan) const override {
    const std::int64_t run = 16 / size_of(plan[dtype]);
    // Short tiles spread the arithmetic evenly, but a transposed one should still write 64 bytes together.
    const std::int64_t tile_rows =
        std::max<std::int64_t>(plan[num_per_tokens], plan[without_transpose] ? 32 : 64);
    list_variants(plan,
                  {{.run = run, .rows = 4, .across = 8, .down = tile_rows / 4},
                   {.run = 4, .rows = 2, .across = 8, .down = 64}},
                  [&](bool is_aligned) {
                    return SwigluArgument::type(plan[dtype], plan[hidden], is_aligned, plan[clamped]);
                  });
  }

  void bind(const Call& call, Launches& launches) const override {
    launch(call, launches, SwigluArgument(call[x], limit(call).value_or(0)),
           SwigluArgument::is_aligned(call[x]));
  }

  void reference(const Call& call) const override {
    const host::Elements given(call[x]);
    quantise_on_host(call, [&](auto row, auto column) {
      const SwigluTerms terms(given.get(row, column), given.get(row, call[hidden] + column), limit(call));
      return host::round_to(call[dtype], terms.activation);
    });
  }

  host::Tolerance tolerance(const Values& values, const detail::TensorInfo& tensor) const override {
    if (tensor.index == out.index()) return swiglu_tolerance(DType::e4m3);
    // A scale is as coarse as the rounded activation that it comes from.
    return swiglu_tolerance(values[dtype] == DType::f32 ? DType::f32 : DType::bf16);
  }

  std::vector<std::string> examples() const override {
    return {
        "num_tokens=272 hidden=576",
        "num_tokens=161 hidden=201 dtype=f16 num_per_tokens=32 round_sf=true without_transpose=true "
        "swiglu_clamp_value=0.5",
    };
  }

 private:
  bool transposes(const Values& values) const override { return !values[without_transpose]; }
};

const Registration kSwigluPerChannel = registration<SwigluPerChannel>();

}  // namespace

void swiglu_forward_and_per_channel_cast_and_transpose(Runtime& runtime, Stream stream, const TensorView& x,
                                                       const SwigluPerChannelOptions& options,
                                                       const TensorView& out, const TensorView& out_sf) {
  const auto& op = described<SwigluPerChannel>();
  Call call(op);
  call.set(op.without_transpose, options.without_transpose);
  call.values.set_if(op.clamp_value, options.swiglu_clamp_value);
  op.run(runtime, stream, call, x, options, out, out_sf);
}

}  // namespace cukiln::quant
