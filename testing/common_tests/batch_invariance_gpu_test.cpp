#include "repeated_rows.hpp"

namespace cukiln::test {
namespace {

using BatchInvarianceGpu = RepeatedRowsTest;

TEST_P(BatchInvarianceGpu, RowsHaveTheSameBitsAloneAndAmongThousands) {
  if (op.leading_count() == nullptr || !op.has_independent_rows())
    GTEST_SKIP() << "its rows are not independent";
  constexpr std::int64_t kRepeats = 33;
  // Some operations take 128 rows together, and some have rows that are whole matrices.
  const auto elements = [&](std::int64_t count) {
    const kit::ShapeOnlyCall shapes(op, with_count("", count));
    std::int64_t total = 0;
    for (const auto& views : shapes.views) total += views.empty() ? 0 : views[0].numel();
    return total;
  };
  const std::int64_t rows = elements(2) - elements(1) > 1 << 18 ? 1 : 128;
  if (!op.leading_count()->accepts(rows * kRepeats)) GTEST_SKIP() << "it takes few rows";
  Runtime invariant(batch_invariant_options());
  const HostCase block(op, with_count("", rows));
  EXPECT_TRUE(passes(
      run_repeated(block, results_of(block, invariant), kRepeats, {0, kRepeats - 1}, invariant, true)));
}

CUKILN_FOR_EVERY_OPERATION(BatchInvarianceGpu);

}  // namespace
}  // namespace cukiln::test
