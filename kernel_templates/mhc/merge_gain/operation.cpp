#include <numeric>
#include "mhc/mixes.hpp"

namespace cukiln::mhc {
namespace {

struct GainedWeights {
  explicit GainedWeights(Operation& owner) : op(owner) {}

  Operation& op;
  Size channels = op.size("channels", "Rows of fn").at_most(256).usual(24);
  Size columns = op.size("columns", "Its columns: streams times hidden").at_most(1 << 23).usual(16384);
  Tensor fn = op.input("fn", "The projection's weights", DType::f32, {channels, columns}).aligned(16);
  Tensor gain = op.input("norm_weight", "The norm's gain", DType::f32, {columns}).aligned(16);
};

struct MergeGainForward final : Operation {
  GainedWeights in{*this};
  Tensor out = output("out", "fn times the gain", in.fn).may_be(in.fn);

  MergeGainForward()
      : Operation("mhc.merge_gain_fwd", "Folds the norm's gain into the projection's weights") {
    examples({"columns=1032", "channels=5 columns=77"});
  }

  i64 run(const Values& values) const { return std::gcd(values[in.columns], 4); }
  void prepare(Plan& plan) const override { plan.add(0, "merge_gain_fwd", plan[in.columns], run(plan)); }
  void bind(const Call& call, Launches& launches) const override {
    launches.add(0, {.grid = {ceil_div(call[in.columns], 256 * run(call)), call[in.channels]}, .block = 256},
                 call.data(in.fn), call.data(in.gain), call.data(out));
  }
  void reference(const Call& call) const override {
    for (i64 channel = 0; channel < call[in.channels]; ++channel) {
      for (i64 column = 0; column < call[in.columns]; ++column)
        call.elements(out).set(call.elements(in.fn).get(channel, column) * call.elements(in.gain).get(column),
                               channel, column);
    }
  }
};

struct MergeGainBackward final : Operation {
  static constexpr i64 kWarps = 8;

  GainedWeights in{*this};
  Tensor grad_out = input("grad_out", "The gradient of the merged weights", in.fn);
  Tensor grad_fn = inout("grad_fn", "Gains the gradient of fn", DType::f32, {in.channels, in.columns});
  Tensor grad_gain = inout("grad_norm_weight", "Gains the gradient of the gain", DType::f32, {in.columns});

  MergeGainBackward() : Operation("mhc.merge_gain_bwd", "The gradients of merge_gain_fwd") {
    within({.relative = 1e-6, .absolute = 4e-6});
    examples({"columns=1032", "channels=5 columns=77"});
  }

  void prepare(Plan& plan) const override {
    plan.add(0, "merge_gain_bwd", plan[in.channels], plan[in.columns], kWarps);
  }
  void bind(const Call& call, Launches& launches) const override {
    launches.add(0, {.grid = ceil_div(call[in.columns], kWarp), .block = kWarps * kWarp}, call.data(in.fn),
                 call.data(in.gain), call.data(grad_out), call.data(grad_fn), call.data(grad_gain));
  }
  void reference(const Call& call) const override {
    const host::Elements by_weight(call[grad_fn]), by_gain(call[grad_gain]);
    for (i64 column = 0; column < call[in.columns]; ++column) {
      double sum = by_gain.get(column);
      for (i64 channel = 0; channel < call[in.channels]; ++channel) {
        const double incoming = call.elements(grad_out).get(channel, column);
        sum += incoming * call.elements(in.fn).get(channel, column);
        by_weight.set(by_weight.get(channel, column) + incoming * call.elements(in.gain).get(column), channel,
                      column);
      }
      by_gain.set(sum, column);
    }
  }
};

const Registered<MergeGainForward> kMergeGainForward;
const Registered<MergeGainBackward> kMergeGainBackward;

}  // namespace
}  // namespace cukiln::mhc
