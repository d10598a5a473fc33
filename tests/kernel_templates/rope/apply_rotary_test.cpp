#include <cukiln/testing/operations.hpp>

namespace cukiln::test {
namespace {

constexpr const char* kRotary = "rope.apply_rotary";

TEST(ApplyRotary, ReferenceTurnsEachPairByItsAngle) {
  for (const auto& [settings, turned] : {std::pair{"", std::array<float, 4>{-3, -4, 1, 2}},
                                         {"interleaved=true", {-2, 1, -4, 3}},
                                         {"conjugate=true", {3, 4, -1, -2}}}) {
    const HostCase inputs(
        kRotary,
        detail::concat("num_tokens=1 query_heads=1 head_size=4 table_rows=1 has_positions=false ", settings));
    for (int column = 0; column < 4; ++column) {
      inputs["query"].set(column + 1, 0, 0, column);
      inputs["cos_sin_cache"].set(column < 2 ? 0 : 1, 0, column);
    }
    const HostCase expected = inputs.expected();
    for (int column = 0; column < 4; ++column)
      EXPECT_EQ(expected["query"].get(0, 0, column), turned[column]) << settings;
  }
}

TEST(ApplyRotary, RefusesATableThatIsTooShortForItsTokens) {
  const HostCase inputs(kRotary, "num_tokens=9 table_rows=10 has_positions=false seqlen_offset=2");
  kit::Call call = inputs.call();
  EXPECT_TRUE(fails_with([&] { call.operation().complete(call); }, ErrorCode::invalid_argument,
                         {"cos_sin_cache has 10 rows"}));
}

using ApplyRotaryGpu = GpuTest;

TEST_F(ApplyRotaryGpu, ReportsAPositionPastTheTableAndLeavesItsToken) {
  for (const std::int64_t position :
       {std::int64_t{47}, (std::int64_t{1} << 32) + 1, std::numeric_limits<std::int64_t>::max() / 2}) {
    const HostCase inputs(kRotary,
                          "num_tokens=9 query_heads=3 table_rows=50 seqlen_offset=3 position_dtype=i64");
    inputs["positions"].raw<std::int64_t>(4) = position;
    EXPECT_EQ(faults_of(inputs), std::vector{FaultCause::bad_index}) << position;
    EXPECT_TRUE(matches_reference(inputs)) << position;
  }
}

TEST_F(ApplyRotaryGpu, TakesAPositionBeforeTheTableForPadding) {
  const HostCase inputs(kRotary, "num_tokens=2 query_heads=3 table_rows=50 seqlen_offset=3");
  inputs["positions"].set(-4, 0), inputs["positions"].set(-3, 1);
  EXPECT_TRUE(faults_of(inputs).empty());
  const HostCase results = results_of(inputs);
  EXPECT_EQ(results["query"].get(0, 2, 7), inputs["query"].get(0, 2, 7));
  EXPECT_NE(results["query"].get(1, 2, 7), inputs["query"].get(1, 2, 7));
  EXPECT_TRUE(matches_reference(inputs));
}

TEST_F(ApplyRotaryGpu, IsExactForManyHeadsAndSizes) {
  for (const char* settings : {"query_heads=128 key_heads=1 head_size=64", "query_heads=1 head_size=2",
                               "query_heads=5 key_heads=5 head_size=200 interleaved=true"}) {
    EXPECT_TRUE(
        matches_reference(HostCase(kRotary, detail::concat("num_tokens=19 table_rows=50 ", settings))))
        << settings;
  }
}

}  // namespace
}  // namespace cukiln::test
