#include "repeated_rows.hpp"

namespace cukiln::test {
namespace {

using BatchInvarianceGpu = RepeatedRowsTest;

TEST_P(BatchInvarianceGpu, RowsHaveTheSameBitsAloneAndAmongThousands) {
  if (op.leading_count() == nullptr || !op.has_independent_rows())
    GTEST_SKIP() << "its rows are not independent";
  constexpr std::int64_t kRepeats = 33;
  // Some operations take 128 rows together, and some have rows that are whole matrices.
  const kit::ShapeOnlyCall one(op, with_count("", 1));
  const std::int64_t rows = one.call.list(0)[0].numel() > 1 << 16 ? 1 : 128;
  if (!op.leading_count()->accepts(rows * kRepeats)) GTEST_SKIP() << "it takes few rows";
  Runtime invariant(batch_invariant_options());
  const HostCase block(op, with_count("", rows));
  EXPECT_TRUE(passes(
      run_repeated(block, results_of(block, invariant), kRepeats, {0, kRepeats - 1}, invariant, true)));
}

CUKILN_FOR_EVERY_OPERATION(BatchInvarianceGpu);

}  // namespace
}  // namespace cukiln::test
