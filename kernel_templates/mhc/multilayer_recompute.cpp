#include "mhc/reference.hpp"
#include "mhc/streams_operation.hpp"

namespace cukiln::mhc {
namespace {

using namespace detail;
using reference::Numbers;
using reference::read;
using reference::write;

/// The host's side of `Layer` in multilayer_recompute.cu.
struct LayerArgument {
  void *pre_mix, *input, *output, *post_mix, *comb_mix, *residual;
};

class MultilayerRecompute final : public StreamsOperation {
 public:
  MultilayerRecompute()
      : StreamsOperation("mhc.multilayer_recompute",
                         "Rebuilds the inputs and residuals of consecutive sublayers") {}

  TensorField initial = input("initial_residual", "The streams before them, (num_tokens, mhc_mult, hidden)");
  TensorField pre_mixes = input("pre_mix_list", "Read weights, num_layers of (num_tokens, mhc_mult)").list();
  TensorField outputs =
      input("layer_output_list", "Outputs, num_finished of (num_tokens, hidden)").list().optional();
  TensorField post_mixes = input("post_mix_list", "Write weights, num_finished").list().optional();
  TensorField comb_mixes = input("comb_mix_list", "Mixing matrices, num_finished").list().optional();
  TensorField inputs = output("layer_input_list", "Inputs, num_layers").list();
  TensorField residuals = output("residual_list", "The streams after each, num_finished").list().optional();

  Field<std::int64_t> num_layers = count("num_layers", "Sublayers").at_least(1).at_most(256).usual(10);
  Field<std::int64_t> num_finished =
      count("num_finished", "Sublayers with an output: all, or all but the last");
  Field<std::int64_t> block_threads = thread_tunable();

  void infer(Call& call) const override {
    infer_sizes(call, initial);
    call.set(num_layers, call.list(pre_mixes).count);
    call.set(num_finished, call.list(outputs).count);
    check_lengths(call.values);
  }

  void derive(Values& values) const override {
    values.set(num_finished, values.get_or(num_finished, values[num_layers]));
    check_lengths(values);
  }

  void layout(Layouts& layouts) const override {
    state_streams(layouts, initial);
    state_weights(layouts, pre_mixes).list_of(layouts[num_layers]);
    state_rows(layouts, inputs).list_of(layouts[num_layers]);
    if (layouts[num_finished] == 0) return;
    state_rows(layouts, outputs).list_of(layouts[num_finished]);
    state_weights(layouts, post_mixes).list_of(layouts[num_finished]);
    state_matrices(layouts, comb_mixes).list_of(layouts[num_finished]);
    state_streams(layouts, residuals).list_of(layouts[num_finished]);
  }

  void prepare(Plan& plan) const override {
    add_run_kernel(plan, "mhc/multilayer_recompute.cu", "multilayer_recompute",
                   plan.values().get_or(block_threads, 128), kLaunchLayers);
  }

  void bind(const Call& call, Launches& launches) const override {
    for (std::int64_t first = 0; first < call[num_layers]; first += kLaunchLayers) {
      const std::int64_t length = std::min(call[num_layers] - first, kLaunchLayers);
      std::array<LayerArgument, kLaunchLayers> layers{};
      for (std::int64_t layer = first; layer < first + length; ++layer) {
        const auto of = [&](const TensorField& field) {
          return layer < call.list(field).count ? call.list(field)[layer].data : nullptr;
        };
        layers[layer - first] = {of(pre_mixes),  of(inputs),     of(outputs),
                                 of(post_mixes), of(comb_mixes), of(residuals)};
      }
      launches.add(0, over_runs(call, launches),
                   StreamsArgument(first == 0 ? call[initial] : call.list(residuals)[first - 1]), layers,
                   static_cast<int>(length), call[num_tokens]);
    }
  }

  void generate(const Call& call, host::Random& random) const override {
    Operation::generate(call, random);
    for (const TensorView& comb : call.list(comb_mixes)) random.fill_normal(comb, 0, 0.4);
  }

  void reference(const Call& call) const override {
    for (std::int64_t t = 0; t < call[num_tokens]; ++t) {
      Numbers residual = read(call[initial], t);
      for (int layer = 0; layer < call[num_layers]; ++layer) {
        const auto of = [&](const TensorField& field) { return read(call.list(field)[layer], t); };
        write(reference::collapse(residual, of(pre_mixes)), call.list(inputs)[layer], t);
        if (layer == call[num_finished]) break;
        residual = reference::post(of(outputs), residual, of(post_mixes), of(comb_mixes));
        write(residual, call.list(residuals)[layer], t);
      }
    }
  }

  std::vector<std::string> examples() const override {
    return {"num_tokens=21 hidden=264 num_layers=3 num_finished=2", "num_tokens=5 hidden=264 num_layers=35",
            "num_tokens=5 hidden=264 num_layers=1 num_finished=0",
            "num_tokens=9 mhc_mult=2 hidden=8 num_layers=2",
            "num_tokens=3 mhc_mult=8 hidden=520 num_layers=2"};
  }

 private:
  static constexpr std::int64_t kLaunchLayers = 32;

  void check_lengths(const Values& values) const {
    const std::int64_t unfinished = values[num_layers] - values[num_finished];
    require(unfinished == 0 || unfinished == 1, "layer_output_list has ", values[num_finished],
            " tensors and pre_mix_list has ", values[num_layers], "; expected as many, or one fewer");
  }
};

const Registration kMultilayerRecompute = registration<MultilayerRecompute>();

}  // namespace

void multilayer_recompute(Runtime& runtime, Stream stream, const TensorView& initial_residual,
                          const Sublayers& sublayers) {
  const auto& op = described<MultilayerRecompute>();
  Call call = call_with(op, {initial_residual});
  call.set_list(op.pre_mixes, {sublayers.pre_mixes, sublayers.count});
  call.set_list(op.inputs, {sublayers.layer_inputs, sublayers.count});
  call.set_list(op.outputs, {sublayers.layer_outputs, sublayers.finished});
  call.set_list(op.post_mixes, {sublayers.post_mixes, sublayers.finished});
  call.set_list(op.comb_mixes, {sublayers.comb_mixes, sublayers.finished});
  call.set_list(op.residuals, {sublayers.residuals, sublayers.finished});
  run(runtime, stream, call);
}

}  // namespace cukiln::mhc
