#include "row_sum.hpp"

#include <cukiln/testing/gtest.hpp>

TEST(RowSum, CompilesForHopperWithoutSpilling) {
  cukiln::Runtime runtime;
  EXPECT_EQ(runtime.compile(row_sum(256), cukiln::Target::parse("sm_90a"))->resources.spill_store_bytes, 0);
}

TEST(RowSumGpu, MatchesTheHostAtRaggedWidths) {
  CUKILN_SKIP_WITHOUT_GPU();
  cukiln::Runtime runtime;
  for (const int columns : {1, 255, 1000}) {
    EXPECT_TRUE(cukiln::testing::passes(RowSumProblem(runtime, 7, columns).check(256)))
        << columns << " columns";
  }
}
