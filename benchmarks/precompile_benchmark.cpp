// How `cukiln precompile` scales, each run from an empty cache. Needs no GPU; the target is for 16 idle
// cores.
#include <cukiln/runtime.hpp>

#include "benchmarks/measure.hpp"
#include "benchmarks/norm_template.hpp"

int main() {
  using namespace cukiln;
  using namespace cukiln::benchmark;
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  constexpr int variants = 256;
  const test::ScratchDir dir;
  const std::string manifest = write_norm_manifest(dir, variants, "sm_90a");

  double peak_mb = 0;
  const auto seconds_with = [&](int jobs, int rounds) {
    const Work precompile = [&](int round) {
      const test::ScopedEnv cache("CUKILN_CACHE_DIR", dir / detail::concat("cache-", jobs, "-", round));
      peak_mb = std::max(peak_mb, run_program({tool(), "precompile", manifest, "-j", std::to_string(jobs)}));
    };
    const double seconds = median_seconds(rounds, {precompile}).front();
    std::printf("%d variants, -j %d: %.2f s\n", variants, jobs, seconds);
    return seconds;
  };
  const int jobs = std::clamp(*Runtime().options().jobs, 2, 16);
  const double parallel = seconds_with(jobs, 3);
  const double serial = seconds_with(1, 1);
  std::printf(
      "%d jobs are %.1f times one (target >= 12 for 16); the largest process held %.0f MB (target <= 250)\n",
      jobs, serial / parallel, peak_mb);
}
