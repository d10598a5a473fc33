#include <cukiln/ops/engram.hpp>

#include "tests/support/streams.hpp"

namespace cukiln::test {
namespace {

constexpr const char* kHash = "engram.engram_hash";

/// Its products wrap around.
HostCase worked_example() {
  const HostCase inputs(kHash, "num_tokens=1 num_layers=1 num_tables=2");
  const std::array<std::int64_t, 3> multipliers = {(std::int64_t{1} << 62) + 1, (std::int64_t{1} << 61) + 3,
                                                   11};
  for (int i = 0; i < 3; ++i) {
    inputs["ngram_token_ids"].set(std::array{99999, 5, 7}[i], 0, i);
    inputs["multipliers"].raw<std::int64_t>(0, i) = multipliers[i];
  }
  for (int i = 0; i < 4; ++i) {
    inputs["vocab_sizes"].set(std::array{101, 103, 107, 109}[i], 0, i / 2, i % 2);
    inputs["offsets"].set(std::array{0, 101, 204, 311}[i], 0, i);
  }
  return inputs;
}

TEST(EngramHash, ReferenceGivesTheWorkedExample) {
  const HostCase results = worked_example().expected();
  for (int i = 0; i < 4; ++i) EXPECT_EQ(results["out"].get(0, 0, i), (std::array{11, 157, 308, 362}[i]));
}

TEST(EngramHash, RefusesUnigrams) {
  EXPECT_TRUE(refuses(kHash, "max_ngram_size=1", {"max_ngram_size is 1"}));
}

using EngramHashGpu = GpuTest;

TEST_F(EngramHashGpu, GivesTheWorkedExample) { EXPECT_TRUE(matches_reference(worked_example())); }

TEST_F(EngramHashGpu, IsExactAtFullSize) {
  NamedTensors t(kHash, "num_tokens=8001");
  engram::engram_hash(runtime(), nullptr, t["ngram_token_ids"], t["multipliers"], t["vocab_sizes"],
                      t["offsets"], t["out"]);
  EXPECT_TRUE(t.are_right());
}

}  // namespace
}  // namespace cukiln::test
