#include <cukiln/testing/operations.hpp>

namespace cukiln::test {
namespace {

using EngramSinkhornGpu = GpuTest;

TEST_F(EngramSinkhornGpu, IsRightAtManyWidthsAndWithAZeroRow) {
  for (const char* operation : {"engram.sinkhorn_step", "engram.sinkhorn_finalize"}) {
    for (const int columns : {4, 256, 516, 5120}) {
      const HostCase inputs(operation, detail::concat("num_rows=37 num_columns=", columns));
      for (int column = 0; column < columns; ++column) inputs["matrix"].set(0, 5, column);
      EXPECT_TRUE(matches_reference(inputs)) << operation << " " << columns;
    }
  }
}

}  // namespace
}  // namespace cukiln::test
