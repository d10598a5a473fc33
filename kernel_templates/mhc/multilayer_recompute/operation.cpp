#include "mhc/mixes.hpp"

namespace cukiln::mhc {
namespace {

struct MultilayerRecompute final : Operation {
  static constexpr i64 kLaunchLayers = 32;

  Tokens tokens = stream_tokens(*this);
  Size num_layers = count("num_layers", "Sublayers").between(1, 256).usual(10);
  Size num_finished =
      count("num_finished", "Sublayers with an output: all, or all but the last").derived(num_layers);
  Tensor initial = tokens.streams_in("initial_residual", "The streams before them");
  Tensor pre_mixes = tokens.weights_in("pre_mix_list", "Read weights").list_of(num_layers);
  Tensor outputs = input("layer_output_list", "Outputs", DType::bf16, {tokens.count, tokens.hidden})
                       .aligned(16)
                       .list_of(num_finished);
  Tensor post_mixes = tokens.weights_in("post_mix_list", "Write weights").list_of(num_finished);
  Tensor comb_mixes =
      tokens.matrices_in("comb_mix_list", "Mixing matrices").list_of(num_finished).normal(0, 0.4);
  Tensor inputs = tokens.rows_out("layer_input_list", "Inputs").list_of(num_layers);
  Tensor residuals = tokens.streams_out("residual_list", "The streams after each").list_of(num_finished);
  Size block_threads = thread_tunable(*this).defaults_to(128);

  MultilayerRecompute()
      : Operation("mhc.multilayer_recompute", "Rebuilds the inputs and residuals of consecutive sublayers") {
    examples({"num_tokens=21 hidden=264 num_layers=3 num_finished=2", "num_tokens=5 hidden=264 num_layers=35",
              "num_tokens=5 hidden=264 num_layers=1 num_finished=0",
              "num_tokens=9 mhc_mult=2 hidden=8 num_layers=2",
              "num_tokens=3 mhc_mult=8 hidden=520 num_layers=2"});
  }

  void infer(Call& call) const override { derive(call.values); }
  void derive(Values& values) const override {
    const i64 unfinished = values[num_layers] - values[num_finished];
    require(unfinished == 0 || unfinished == 1, "layer_output_list has ", values[num_finished],
            " tensors and pre_mix_list has ", values[num_layers], "; expected as many, or one fewer");
  }

  void prepare(Plan& plan) const override {
    plan.add(0, "multilayer_recompute", plan[tokens.streams], tokens.hidden(plan), plan[block_threads],
             kLaunchLayers);
  }

  void bind(const Call& call, Launches& launches) const override {
    for (i64 first = 0; first < call[num_layers]; first += kLaunchLayers) {
      const i64 length = std::min(call[num_layers] - first, kLaunchLayers);
      std::array<Layer, kLaunchLayers> layers{};
      for (i64 layer = first; layer < first + length; ++layer) {
        const auto of = [&](const Tensor& field) {
          return Address{layer < call.list(field).count ? call.list(field)[layer].data : nullptr};
        };
        layers[layer - first] = {of(pre_mixes),  of(inputs),     of(outputs),
                                 of(post_mixes), of(comb_mixes), of(residuals)};
      }
      launches.add(0, tokens.over_runs(call, launches.plan()[block_threads]),
                   streams_of(first == 0 ? call[initial] : call.list(residuals)[first - 1]), layers,
                   static_cast<int>(length), call[tokens.count]);
    }
  }

  void reference(const Call& call) const override {
    for (i64 t = 0; t < call[tokens.count]; ++t) {
      Numbers residual = read(call[initial], t);
      for (int layer = 0; layer < call[num_layers]; ++layer) {
        const auto of = [&](const Tensor& field) { return read(call.list(field)[layer], t); };
        write(reference::collapse(residual, of(pre_mixes)), call.list(inputs)[layer], t);
        if (layer == call[num_finished]) break;
        residual = reference::post(of(outputs), residual, of(post_mixes), of(comb_mixes));
        write(residual, call.list(residuals)[layer], t);
      }
    }
  }
};

const Registered<MultilayerRecompute> kMultilayerRecompute;

}  // namespace
}  // namespace cukiln::mhc
