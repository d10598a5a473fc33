// Seeded mutations of real inputs, through the fuzz targets, with any compiler.
#include <gtest/gtest.h>

#include <random>

#include "testing/rigs/scratch.hpp"
#include "tests/fuzz/targets.hpp"

namespace cukiln::fuzz {
namespace {

void mutate(std::string& bytes, std::mt19937& random) {
  if (bytes.empty()) return;
  const std::size_t at = random() % bytes.size();
  const std::size_t span = std::min<std::size_t>(1 + random() % 8, bytes.size() - at);
  const unsigned kind = random() % 16;
  if (kind < 6) {
    bytes[at] = static_cast<char>(bytes[at] ^ 1 << random() % 8);
  } else if (kind < 10) {
    bytes.replace(at, span, span, random() % 2 == 0 ? '\0' : '\xff');
  } else if (kind < 13) {
    bytes.replace(at, span, bytes.substr(random() % (bytes.size() - span + 1), span));
  } else if (kind < 15) {
    bytes.insert(at, bytes.substr(random() % bytes.size(), span));
  } else {
    bytes.resize(at);
  }
}

void expect_properties(bool (*target)(std::string_view), const std::string& seed_file) {
  const std::string seed = test::read_file(CUKILN_TESTS_DIR "/" + seed_file);
  ASSERT_TRUE(target(seed));
  constexpr int rounds = 5000;
  int accepted = 0;
  for (int round = 0; round < rounds; ++round) {
    std::mt19937 random(round);
    std::string bytes = seed;
    for (unsigned edits = 1 + random() % 4; edits > 0; --edits) mutate(bytes, random);
    ASSERT_NO_THROW(accepted += target(bytes)) << "round " << round;
  }
  EXPECT_GT(accepted, rounds / 20) << "the mutations must get past the first checks";
  EXPECT_LT(accepted, rounds);
}

}  // namespace

TEST(Property, EntryReader) { expect_properties(entry, "cache/fixtures/format1.cukiln"); }
TEST(Property, BundleReader) { expect_properties(bundle, "cache/fixtures/format1.bundle"); }
TEST(Property, IncludeScanner) { expect_properties(includes, "fuzz/seeds/includes/tricky.cu"); }
TEST(Property, CubinReader) { expect_properties(cubin, "fuzz/seeds/cubin/scale.cubin"); }

}  // namespace cukiln::fuzz
