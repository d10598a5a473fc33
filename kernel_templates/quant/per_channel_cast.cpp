#include "quant/per_channel_operation.hpp"

namespace cukiln::quant {
namespace {

template <bool kTransposes>
class PerChannelCast final : public PerChannelOperation {
 public:
  PerChannelCast()
      : PerChannelOperation(kTransposes ? "quant.per_channel_cast_and_transpose" : "quant.per_channel_cast",
                            kTransposes
                                ? "Quantises each column to e4m3 by groups of rows, and transposes the data"
                                : "Quantises each column to e4m3 by groups of rows",
                            {DType::bf16, DType::f16, DType::f32}) {}

  void layout(Layouts& layouts) const override {
    state_x(layouts, layouts.extent(num_tokens), layouts[hidden]);
    state_results(layouts);
  }

  void prepare(Plan& plan) const override {
    const std::int64_t run = 16 / size_of(plan[dtype]);
    list_variants(
        plan,
        {{.run = run, .rows = 8, .across = 16, .down = 16}, {.run = 4, .rows = 4, .across = 8, .down = 32}},
        [&](bool is_aligned) { return input_type(plan[dtype], plan[hidden], is_aligned); });
  }

  void bind(const Call& call, Launches& launches) const override {
    launch(call, launches, MatrixArgument(call[x]), alignment_of(call[x]) >= 16);
  }

  void reference(const Call& call) const override { quantise_on_host(call, reference::dequantised(call[x])); }

  std::vector<std::string> examples() const override {
    return {"num_tokens=272 hidden=576",
            "num_tokens=161 hidden=201 dtype=f32 num_per_tokens=32 round_sf=true"};
  }

 private:
  bool transposes(const Values& /*values*/) const override { return kTransposes; }
};

const Registration kPerChannelCast = registration<PerChannelCast<false>>();
const Registration kPerChannelCastAndTranspose = registration<PerChannelCast<true>>();

}  // namespace

void per_channel_cast(Runtime& runtime, Stream stream, const TensorView& x,
                      const PerChannelCastOptions& options, const TensorView& out, const TensorView& out_sf) {
  const auto& op = described<PerChannelCast<false>>();
  Call call(op);
  op.run(runtime, stream, call, x, options, out, out_sf);
}

void per_channel_cast_and_transpose(Runtime& runtime, Stream stream, const TensorView& x,
                                    const PerChannelCastOptions& options, const TensorView& out,
                                    const TensorView& out_sf) {
  const auto& op = described<PerChannelCast<true>>();
  Call call(op);
  op.run(runtime, stream, call, x, options, out, out_sf);
}

}  // namespace cukiln::quant
