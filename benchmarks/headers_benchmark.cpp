// What heavy headers cost. Needs no GPU. Usage: headers_benchmark CUTLASS_INCLUDE_DIR
#include "benchmarks/measure.hpp"
#include "benchmarks/norm_template.hpp"
#include "testing/rigs/plain_nvrtc.hpp"

namespace {

using namespace cukiln;
using namespace cukiln::benchmark;
using detail::concat;

constexpr const char* cute_source = R"(
#include <cute/tensor.hpp>
__global__ void copy_tiles(const float* x, float* y) {
  using namespace cute;
  const auto layout = make_layout(Shape<Int<kRows>, _128>{});
  const auto threads = make_layout(Shape<_8, _16>{});
  const auto from = local_partition(make_tensor(make_gmem_ptr(x), layout), threads, threadIdx.x);
  auto to = local_partition(make_tensor(make_gmem_ptr(y), layout), threads, threadIdx.x);
  copy(from, to);
}
)";

void report_cute(const test::ScratchDir& dir, const std::string& cutlass) {
  constexpr int rounds = 5;
  const std::string source = dir.write("cute.cu", cute_source);
  const CompilerInfo compiler = Runtime().compiler_info();
  const auto rows = [](int round) { return concat("-DkRows=", 8 + 8 * round); };
  const Work with_plain = [&](int round) {
    std::vector<std::string> command{
        this_program(), "--plain",      compiler.path, std::to_string(compiler.version),
        source,         "-I" + cutlass, rows(round)};
    for (const std::string& folder : compiler.include_dirs) command.push_back("-I" + folder);
    run_program(command);
  };
  const Work with_tool = [&](int round) {
    run_program({tool(), "compile", source, "--kernel", "copy_tiles", "-I", cutlass, rows(round), "--arch",
                 "sm_90a"});
  };
  const auto times = median_seconds(rounds, {with_plain, with_tool, with_tool});
  std::printf("CuTe, plain NVRTC: %.0f ms\n", times[0] * 1e3);
  std::printf("CuTe, cukiln compile: %.0f ms; %.2f times that (target <= 1.1)\n", times[1] * 1e3,
              times[1] / times[0]);
  std::printf("CuTe, disk hit in a new process: %.1f ms; 1/%.0f of the compile (target <= 1/50)\n",
              times[2] * 1e3, times[1] / times[2]);
}

void report_manifest(const test::ScratchDir& dir) {
  constexpr int headers = 64;
  constexpr int defines = 600;
  std::string source;
  for (int number = 0; number < headers; ++number) {
    const std::string name = concat("h", number, ".h");
    dir.write(name, concat("// ", number, std::string((4 << 20) / headers, '.'), "\n"));
    source += concat("#include \"", name, "\"\n");
  }
  dir.write("wide.cu", source + "__global__ void k(int* p) { *p = N; }\n");
  std::string sweep;
  for (int number = 0; number < defines; ++number)
    sweep += concat(number == 0 ? "" : ", ", "[\"N=", number, "\"]");
  const std::string manifest = dir.write(
      "wide.json",
      concat(R"({"archs": ["sm_90a"], "kernels": [{"source": "wide.cu", "kernel": "k", "defines": [)", sweep,
             "]}]}"));
  std::printf("precompiling %d defines over 4 MiB of headers: %.0f MB (target <= 300)\n", defines,
              run_program({tool(), "precompile", manifest}));
}

}  // namespace

int main(int argc, char** argv) {
  // The baseline, in a process of its own as the tool's compile is.
  if (argc > 5 && std::string_view(argv[1]) == "--plain")
    return test::PlainNvrtc({argv[2], std::stoi(argv[3])}).cubin(argv[4], {argv + 5, argv + argc}).empty()
               ? 1
               : 0;
  if (argc != 2) {
    std::fputs("usage: headers_benchmark CUTLASS_INCLUDE_DIR\n", stderr);
    return 2;
  }
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const test::ScratchDir dir;
  const test::ScopedEnv cache("CUKILN_CACHE_DIR", dir / "cache");
  // First, because a child's peak memory starts from its parent's.
  report_manifest(dir);
  report_cute(dir, argv[1]);
}
