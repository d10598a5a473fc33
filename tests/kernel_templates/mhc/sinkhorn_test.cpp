#include <cukiln/ops/mhc.hpp>

#include "tests/support/streams.hpp"

namespace cukiln::test {
namespace {

TEST(Sinkhorn, ReferenceGradientIsTheSlopeOfTheForwardReference) {
  constexpr double kStep = 0x1p-7;
  const HostCase backward = HostCase("mhc.sinkhorn_bwd", "num_tokens=1 repeat=3 eps=0.01").expected();
  const HostCase forward("mhc.sinkhorn_fwd", "num_tokens=1 repeat=3 eps=0.01");
  for (int moved = 0; moved < 16; ++moved) {
    double slope = 0;
    for (const double step : {kStep, -kStep}) {
      host::copy(backward.view("x"), forward.view("x"));
      forward["x"].set(backward["x"].get(0, moved / 4, moved % 4) + step, 0, moved / 4, moved % 4);
      const HostCase results = forward.expected();
      for (int i = 0; i < 16; ++i) {
        slope += results["out"].get(0, i / 4, i % 4) / (2 * step) * backward["grad_out"].get(0, i / 4, i % 4);
      }
    }
    EXPECT_NEAR(backward["grad_x"].get(0, moved / 4, moved % 4), slope, 1e-4) << moved;
  }
}

TEST(Sinkhorn, RefusesZeroRepeats) { EXPECT_TRUE(refuses("mhc.sinkhorn_fwd", "repeat=0", {"repeat is 0"})); }

using SinkhornGpu = GpuTest;

TEST_F(SinkhornGpu, TakesAnyNumberOfRepeats) {
  for (const int repeat : {1, 2, 20, 21, 100}) {
    const std::string settings = detail::concat("num_tokens=40 eps=0.001 repeat=", repeat);
    const mhc::Options options{.sinkhorn_eps = 0.001, .sinkhorn_repeat = repeat};
    NamedTensors forward("mhc.sinkhorn_fwd", settings), backward("mhc.sinkhorn_bwd", settings);
    mhc::sinkhorn_fwd(runtime(), nullptr, forward["x"], options, forward["out"]);
    mhc::sinkhorn_bwd(runtime(), nullptr, backward["grad_out"], backward["x"], options, backward["grad_x"]);
    EXPECT_TRUE(forward.are_right()) << repeat;
    EXPECT_TRUE(backward.are_right()) << repeat;
  }
}

TEST_F(SinkhornGpu, StaysFiniteOnExtremeLogitsWithoutEps) {
  const HostCase inputs("mhc.sinkhorn_fwd", "num_tokens=100 eps=0");
  host::Random(1).fill_normal(inputs.view("x"), 0, 1e30);
  EXPECT_TRUE(is_finite(results_of(inputs).view("out")));
}

}  // namespace
}  // namespace cukiln::test
