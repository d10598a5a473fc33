// What each operation's usual kernel costs to compile, against an empty one. Needs no GPU.
//
//     operation_compile_benchmark [PREFIX...]
#include <ctime>
#include <cukiln/operation/dispatch.hpp>
#include <cukiln/runtime.hpp>

#include "benchmarks/measure.hpp"
#include "testing/rigs/scratch.hpp"

namespace {

using namespace cukiln;

Target hopper() { return Target::parse("sm_90a"); }

/// Processor time, which other programs on the machine hardly change.
double compile_ms(const Specialization& kernel) {
  const test::ScratchDir cache;
  Runtime runtime({.cache_dir = cache.path(), .compiler = CompilerMode::in_process});
  const std::clock_t start = std::clock();
  if (runtime.compile(kernel, hopper())->origin != Origin::compiled) {
    throw std::runtime_error("another tier served a request; unset CUKILN_BUNDLES and CUKILN_REMOTE");
  }
  return static_cast<double>(std::clock() - start) * 1e3 / CLOCKS_PER_SEC;
}

void report(const kit::Operation& operation) {
  const Specialization empty = Template::from_string("__global__ void empty() {}").specialize("empty");
  const kit::Values values = operation.usual();
  const kit::Plan plan(operation, values, hopper(), false);
  kit::Launches launches(plan, 132, {}, true);
  operation.bind(kit::ShapeOnlyCall(operation, values).call, launches);
  for (const kit::Launches::Launch& launch : launches) {
    std::vector<double> own;
    std::vector<double> baseline;
    for (int round = 0; round < 3; ++round) {
      baseline.push_back(compile_ms(empty));
      own.push_back(compile_ms(launch.variant->specialization));
    }
    std::printf("%-56s %5.0f ms; empty %3.0f ms; %.1f times\n", operation.name(), benchmark::median(own),
                benchmark::median(baseline), benchmark::median(own) / benchmark::median(baseline));
  }
}

}  // namespace

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  for (const kit::Operation* operation : kit::operations()) {
    const auto is_prefix = [&](const char* word) {
      return std::string_view(operation->name()).starts_with(word);
    };
    if (argc == 1 || std::any_of(argv + 1, argv + argc, is_prefix)) report(*operation);
  }
}
