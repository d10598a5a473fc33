// A DeepSeek-V3-shaped MoE layer, served frozen from a bundle and replayed as a graph:  moe_layer_sample
// [BUNDLE] layer.cpp holds the layer, kernels.json its manifest, and model.cpp the weights and the CPU
// reference.
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cukiln/cukiln.hpp>
#include <cukiln/deploy.hpp>

#include "layer.hpp"

namespace {

using namespace cukiln;
using namespace engine;

/// Two roundings to e4m3 lie on the way, and a last-place difference ahead of the second tips some codes
/// over.
constexpr double kErrorLimit = 0.03;

/// Replays the graph on new inputs, and returns the last token's relative RMS error.
double replay_and_check(const Model& model, MoeLayer& layer, const Graph& graph, Stream stream,
                        host::Random& random) {
  std::vector<std::uint16_t> x(layer.x.size() / sizeof(std::uint16_t));
  std::vector<float> logits(layer.logits.size() / sizeof(float));
  random.fill_normal({x.data(), DType::bf16, {std::ssize(x)}});
  random.fill_normal({logits.data(), DType::f32, {std::ssize(logits)}});
  layer.x.upload(x.data(), layer.x.size());
  layer.logits.upload(logits.data(), layer.logits.size());
  graph.launch(stream);

  const auto last_row = [](const std::vector<std::uint16_t>& codes) {
    std::vector<float> row;
    for (const std::uint16_t& code : std::span(codes).last(kHidden)) {
      row.push_back(static_cast<float>(host::decode(DType::bf16, &code)));
    }
    return row;
  };
  const std::vector<float> found = last_row(layer.y.to_vector<std::uint16_t>());
  const std::vector<float> wanted = model.reference(last_row(x), std::span(logits).last(kRoutedExperts));
  double error = 0;
  double size = 0;
  for (std::int64_t i = 0; i < kHidden; ++i) {
    error += std::pow(found[i] - wanted[i], 2);
    size += std::pow(wanted[i], 2);
  }
  return std::sqrt(error / size);
}

bool serve(Runtime& runtime, const Model& model, std::int64_t tokens, host::Random& random) {
  constexpr int kReplays = 10;
  MoeLayer layer(model, tokens);
  const OwnedStream stream;
  const Graph graph(stream, [&] { layer.enqueue(runtime, stream); });
  const double first = replay_and_check(model, layer, graph, stream, random);
  const double second = replay_and_check(model, layer, graph, stream, random);

  const auto start = std::chrono::steady_clock::now();
  for (int replay = 0; replay < kReplays; ++replay) graph.launch(stream);
  synchronize(stream);
  const std::chrono::duration<double, std::micro> elapsed = std::chrono::steady_clock::now() - start;
  std::printf("%5ld tokens: %6.0f us a replay; errors %.4f and %.4f (limit %.2f)\n", tokens,
              elapsed.count() / kReplays, first, second, kErrorLimit);
  return first < kErrorLimit && second < kErrorLimit;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string bundle = argc > 1 ? argv[1] : std::string(argv[0]) + ".bundle";
  Runtime runtime({.bundles = std::vector{bundle}});
  freeze(runtime, {.forbid_loads = true});
  if (!has_gpu() || device_of().target != Target::for_gpu(90)) {
    std::printf("skipped: the bundle is built for a Hopper GPU\n");
    return 0;
  }
  preload(runtime, bundle, {.catalogue = &ops::catalogue()});

  host::Random random(42);
  const Model model(random);
  bool right = true;
  for (const std::int64_t tokens : {1, 128, 4096}) right &= serve(runtime, model, tokens, random);
  std::printf("%s results; %lu compiles, %lu kernels from the bundle\n", right ? "right" : "WRONG",
              runtime.counters().compiles, runtime.counters().bundle_hits);
  return right ? 0 : 1;
} catch (const cukiln::Error& error) {
  std::fprintf(stderr, "%s\n%s", error.what(), error.log().c_str());
  return 1;
}
