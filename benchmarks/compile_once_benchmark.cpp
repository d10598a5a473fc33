// How many real compiles it takes for many processes to get the same new kernels. Needs NVRTC, and no GPU.
#include <cukiln/runtime.hpp>

#include "testing/rigs/redis_server.hpp"

namespace {

using namespace cukiln;

constexpr int kernel_count = 64;

/// False unless each kernel was compiled once.
bool report(const char* what, int processes, const std::function<RuntimeOptions(int rank)>& options_of) {
  test::Shared<std::atomic<std::uint64_t>> compiles;
  const auto start = std::chrono::steady_clock::now();
  const int successes = test::run_together(processes, [&](int rank) {
    Runtime runtime(options_of(rank));
    const Template source =
        Template::from_string("template <int N> __global__ void add(int* x) { *x += N; }");
    for (int number = 0; number < kernel_count; ++number) {
      // Half the processes start in the middle, so that they meet both in step and out of step.
      const int argument = rank % 2 == 0 ? number : (number + kernel_count / 2) % kernel_count;
      runtime.compile(source.specialize("add", argument), Target::parse("sm_90a"));
    }
    *compiles += runtime.counters().compiles;
    return true;
  });
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  std::printf("%d %s, %d kernels: %lu compiles (target %d) in %.1f s\n", successes, what, kernel_count,
              compiles->load(), kernel_count, time.count());
  std::fflush(stdout);
  return successes == processes && *compiles == kernel_count;
}

}  // namespace

int main() {
  const test::ScratchDir dir;
  bool met = report("processes on one folder", 32,
                    [&](int) { return RuntimeOptions{.cache_dir = dir / "shared", .remote = ""}; });
  if (test::RedisServer::program().empty()) {
    std::puts("the fleet is skipped: it needs redis-server or valkey-server");
  } else {
    const test::RedisServer server;
    met &= report("hosts on one server", 8, [&](int rank) {
      return RuntimeOptions{.cache_dir = dir / std::to_string(rank),
                            .remote = server.url(),
                            .remote_key = std::string(32, 'k')};
    });
  }
  return met ? 0 : 1;
}
