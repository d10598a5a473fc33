// What a compile and a disk hit cost, as a whole process against nvcc and inside a running one. Needs no GPU.
#include <cukiln/runtime.hpp>

#include "benchmarks/measure.hpp"
#include "benchmarks/norm_template.hpp"

namespace {

using namespace cukiln;
using namespace cukiln::benchmark;

void report_tool(const test::ScratchDir& dir) {
  const llvm::ErrorOr<std::string> nvcc = llvm::sys::findProgramByName("nvcc");
  if (!nvcc) {
    std::puts("the tool is skipped: its baseline needs nvcc on PATH");
    return;
  }
  constexpr int rounds = 7;
  const std::string source = dir.write("norm.cu", norm_source);
  const auto instance = [&](int round) { return dir / detail::concat("instance", round, ".cu"); };
  for (int round = 0; round < rounds; ++round) {
    std::ofstream(instance(round)) << norm_source << "template __global__ void " << norm_kernel(round)
                                   << "(const float*, const float*, float*);\n";
  }
  const Work with_nvcc = [&](int round) {
    run_program({*nvcc, "-cubin", "-arch=sm_90a", instance(round), "-o", dir / "nvcc.cubin"});
  };
  const Work with_tool = [&](int round) {
    run_program({tool(), "compile", source, "--kernel", norm_kernel(round), "--arch", "sm_90a", "-o",
                 dir / "cukiln.cubin"});
  };
  const auto times = median_seconds(rounds, {with_nvcc, with_tool, with_tool});
  std::printf("nvcc -cubin: %.1f ms\n", times[0] * 1e3);
  std::printf("cukiln compile, new: %.1f ms; %.1f times faster (target >= 3)\n", times[1] * 1e3,
              times[0] / times[1]);
  std::printf("cukiln compile, cached: %.2f ms; %.0f times faster (target >= 30)\n", times[2] * 1e3,
              times[0] / times[2]);
}

void report_disk_hit(const test::ScratchDir& dir) {
  constexpr int rounds = 21;
  const Template source = Template::from_string(norm_source);
  const auto fetch = [&](Runtime& runtime) -> Work {
    return
        [&](int round) { runtime.compile(source.specialize(norm_kernel(round)), Target::parse("sm_90a")); };
  };
  Runtime writer({.cache_dir = dir / "in-process"});
  Runtime reader({.cache_dir = dir / "in-process"});
  const auto times = median_seconds(rounds, {fetch(writer), fetch(reader)});
  if (writer.counters().compiles != rounds || reader.counters().disk_hits != rounds)
    throw std::runtime_error("another tier served a request; unset CUKILN_BUNDLES and CUKILN_REMOTE");
  std::printf("in a running process, compile: %.1f ms; disk hit: %.1f us; 1/%.0f (target <= 1/100)\n",
              times[0] * 1e3, times[1] * 1e6, times[0] / times[1]);
}

}  // namespace

int main() {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const test::ScratchDir dir;
  const test::ScopedEnv cache("CUKILN_CACHE_DIR", dir / "tool");
  report_tool(dir);
  report_disk_hit(dir);
}
