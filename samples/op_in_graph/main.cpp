// Captures a shipped operation in a graph, and replays it on new inputs.
#include <cstdio>
#include <cukiln/cukiln.hpp>
#include <cukiln/ops/quant.hpp>
#include <vector>

int main() try {
  using cukiln::DType;
  constexpr std::int64_t tokens = 64;
  constexpr std::int64_t hidden = 4096;

  cukiln::Runtime runtime;
  const cukiln::OwnedStream stream;
  cukiln::DeviceBuffer x(tokens * hidden * sizeof(float));
  const cukiln::DeviceBuffer codes(tokens * hidden);
  const cukiln::DeviceBuffer scales(tokens * hidden / 128 * sizeof(float));

  const cukiln::Graph graph(stream, [&] {
    cukiln::quant::per_token_cast(runtime, stream, {x.data(), DType::f32, {tokens, hidden}},
                                  {.fmt = cukiln::quant::e4m3, .num_per_channels = 128},
                                  {codes.data(), DType::e4m3, {tokens, hidden}},
                                  {scales.data(), DType::f32, {tokens, hidden / 128}});
  });

  for (const float value : {448.0F, 896.0F}) {
    x.upload(std::vector<float>(tokens * hidden, value).data(), x.size());
    graph.launch(stream);
    const float scale = scales.to_vector<float>().back();
    std::printf("inputs of %g have the scale %g\n", value, scale);
    if (scale != value / 448) return 1;
  }
  return 0;
} catch (const cukiln::Error& error) {
  std::fprintf(stderr, "%s\n%s", error.what(), error.log().c_str());
  return 1;
}
