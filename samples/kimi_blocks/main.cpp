// Decodes through one Kimi-Linear block of each kind as a single graph, and checks every token on the CPU.
// decoder.hpp holds the calls, model.hpp the weights, and reference.hpp the check.
#include <cstdio>

#include "decoder.hpp"
#include "reference.hpp"

namespace {

using namespace kimi;

/// It takes each sequence onto a second page.
constexpr int kSteps = 20;
/// Some twenty roundings to bf16 lie on the way.
constexpr double kErrorLimit = 0.02;

double relative_error(Reference::Span found, Reference::Span wanted) {
  double error = 0, size = 0;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    error += std::pow(found[i] - wanted[i], 2);
    size += std::pow(wanted[i], 2);
  }
  return std::sqrt(error / size);
}

}  // namespace

int main() try {
  cukiln::Runtime runtime;
  const cukiln::OwnedStream stream;
  Model model;
  Decoder decoder(runtime, stream, model);
  const cukiln::Graph graph(stream, [&] { decoder.enqueue(); });

  std::vector references(kBatch, Reference(model));
  double worst = 0;
  for (int position = 0; position < kSteps; ++position) {
    const std::vector<float> inputs = decoder.x.randomise(model.random, 0, 1);
    decoder.move_to(position);
    graph.launch(stream);
    cukiln::synchronize(stream);

    const std::vector<float> outputs = decoder.normed.read();
    const std::vector<i64> chosen = decoder.chosen.memory.to_vector<i64>();
    for (i64 row = 0; row < kBatch; ++row) {
      const std::vector<float> wanted =
          references[row].step(std::span(inputs).subspan(row * kHidden, kHidden),
                               std::span(chosen).subspan(row * kChosen, kChosen));
      const double error = relative_error(std::span(outputs).subspan(row * kHidden, kHidden), wanted);
      if (!(error <= kErrorLimit)) {
        std::printf("token %d of sequence %ld is WRONG, by %.4f\n", position, row, error);
        return 1;
      }
      worst = std::max(worst, error);
    }
  }
  std::printf("%d replays for %ld sequences; the largest error is %.4f (limit %.2f)\n", kSteps, kBatch, worst,
              kErrorLimit);
  return 0;
} catch (const cukiln::Error& error) {
  std::fprintf(stderr, "%s\n%s", error.what(), error.log().c_str());
  return 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
