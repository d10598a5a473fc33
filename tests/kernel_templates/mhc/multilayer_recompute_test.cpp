#include <cukiln/ops/mhc.hpp>

#include "tests/support/streams.hpp"

namespace cukiln::test {
namespace {

constexpr const char* kRecompute = "mhc.multilayer_recompute";

TEST(MultilayerRecompute, RefusesTwoUnfinishedLayers) {
  EXPECT_TRUE(refuses(kRecompute, "num_layers=5 num_finished=3", {"layer_output_list has 3", "one fewer"}));
}

using MultilayerRecomputeGpu = GpuTest;

TEST_F(MultilayerRecomputeGpu, IsExactUpToTheMostLayers) {
  for (const int layers : {1, 10, 32, 33, 256}) {
    NamedTensors t(kRecompute, detail::concat("num_tokens=3 hidden=264 num_layers=", layers,
                                              " num_finished=", layers - 1));
    mhc::multilayer_recompute(runtime(), nullptr, t["initial_residual"],
                              {.count = layers,
                               .pre_mixes = t.list("pre_mix_list").first,
                               .layer_inputs = t.list("layer_input_list").first,
                               .finished = layers - 1,
                               .layer_outputs = t.list("layer_output_list").first,
                               .post_mixes = t.list("post_mix_list").first,
                               .comb_mixes = t.list("comb_mix_list").first,
                               .residuals = t.list("residual_list").first});
    EXPECT_TRUE(t.are_right()) << layers;
  }
}

}  // namespace
}  // namespace cukiln::test
