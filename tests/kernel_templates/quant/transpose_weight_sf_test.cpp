#include "tests/kernel_templates/quant/support.hpp"

namespace cukiln::test {
namespace {

using TransposeWeightScalesGpu = GpuTest;

TEST_F(TransposeWeightScalesGpu, ReportsAScaleThatIsNoPowerOfTwo) {
  for (const double scale : {1.5, -2.0}) {
    const HostCase inputs("quant.batched_transpose_weight_sf",
                          "num_weights=1 num_groups=2 row_blocks=3 column_blocks=5");
    inputs["sf"].set(scale, 1, 2, 4);
    EXPECT_EQ(faults_of(inputs), std::vector{FaultCause::rounded}) << scale;
  }
}

}  // namespace
}  // namespace cukiln::test
