#include "cache/entry.hpp"

#include <gtest/gtest.h>

#include <cukiln/testing/errors.hpp>
#include "cache/bytes.hpp"
#include "testing/rigs/cache_client.hpp"
#include "testing/rigs/scratch.hpp"

namespace cukiln::cache {
using namespace test;

TEST(Entry, Format1FixtureOpensWithEveryField) {
  Entry entry;
  ASSERT_EQ(decode(read_file(CUKILN_CACHE_FIXTURES "/format1.cukiln"), entry), Verdict::good);
  Entry expected = sample_entry(1, 256, 32);
  EXPECT_EQ(entry.key, expected.key);
  EXPECT_EQ(entry.request_key, expected.request_key);
  EXPECT_EQ(entry.inputs, expected.inputs);
  EXPECT_EQ(entry.symbol, "_Z5scaleIfLi1EEvPT_f");
  EXPECT_EQ(entry.resources.registers, 32);
  EXPECT_EQ(entry.resources.static_shared_bytes, 1024);
  EXPECT_EQ(entry.resources.stack_bytes, 16);
  EXPECT_EQ(entry.resources.spill_store_bytes, 8);
  EXPECT_EQ(entry.resources.spill_load_bytes, 4);
  EXPECT_EQ(entry.resources.max_threads, 256);
  EXPECT_EQ(entry.resources.parameter_bytes, (std::vector<std::uint32_t>{8, 4}));
  EXPECT_EQ(entry.cuda_version, 13000);
  EXPECT_EQ(entry.manifest_entry, expected.manifest_entry);
  EXPECT_EQ(entry.log, expected.log);
  EXPECT_EQ(entry.cubin, expected.cubin);
}

// A merged bundle must still serve the release that wrote them.
TEST(Entry, OneOfFormat1IsWrittenAgainAsItWas) {
  const std::string stored = read_file(CUKILN_CACHE_FIXTURES "/format1.cukiln");
  Entry entry;
  decode(stored, entry);
  EXPECT_EQ(encode(entry), stored);
}

TEST(Entry, Format2FixtureOpensWithEveryFieldAndIsWhatIsWritten) {
  Entry expected = sample_entry(1, 256, 32);
  expected.reads = {
      {2,
       "scale.cu",
       {{{Place::folder, 0, "a/b.h"}}, {{Place::folder, 1, "a/b.h"}, Owner::neighbour, Digest::of("b"), 1}}},
      {}};
  expected.variables = {"counter"};
  expected.further_kernels = {{"other<1>", "_Z5otherILi1EEvv", {7, 6, 5, 4, 3, 2, {1}}, {"counter", "flag"}}};
  expected.candidate = 3;
  const std::string stored = read_file(CUKILN_CACHE_FIXTURES "/format2.cukiln");
  EXPECT_EQ(encode(expected), stored);
  Entry entry;
  ASSERT_EQ(decode(stored, entry), Verdict::good);
  EXPECT_EQ(entry.reads, expected.reads);
  EXPECT_EQ(entry.resources.registers, 32);
  EXPECT_EQ(entry.further_kernels.at(0).resources.registers, 7);
  EXPECT_EQ(encode(entry), stored);
}

TEST(Entry, EveryFlippedBitAndEveryCutIsDamage) {
  const std::string good = encode(sample_entry(1));
  Entry entry;
  for (std::size_t bit = 0; bit < good.size() * 8; ++bit) {
    std::string bytes = good;
    bytes[bit / 8] = static_cast<char>(bytes[bit / 8] ^ 1 << bit % 8);
    ASSERT_EQ(decode(bytes, entry), Verdict::damaged) << "bit " << bit;
  }
  for (std::size_t size = 0; size < good.size(); ++size) {
    ASSERT_EQ(decode(good.substr(0, size), entry), Verdict::damaged) << size << " bytes";
  }
  EXPECT_EQ(decode(good + '\0', entry), Verdict::damaged);
}

TEST(Entry, ACutIsDamageEvenUnderARightChecksum) {
  const std::string good = encode(sample_entry(1));
  Entry entry;
  for (std::size_t size = 0; size < good.size(); ++size) {
    std::string bytes = good.substr(0, size);
    seal(bytes);
    ASSERT_EQ(decode(bytes, entry), Verdict::damaged) << size << " bytes";
  }
}

TEST(Entry, AFieldFromALaterReleaseIsSkipped) {
  std::string bytes = encode(sample_entry(1));
  append<std::uint32_t>(bytes, 999);
  append<std::uint32_t>(bytes, 3);
  bytes += "new";
  seal(bytes);
  Entry entry;
  ASSERT_EQ(decode(bytes, entry), Verdict::good);
  EXPECT_TRUE(same_entry(entry, sample_entry(1)));
}

TEST(Entry, ANewerFormatIsNotDamage) {
  Entry entry;
  EXPECT_EQ(decode(in_next_format(sample_entry(1)), entry), Verdict::newer_format);
}

TEST(Entry, PeekNeedsOnlyTheFirstBytes) {
  Entry entry;
  ASSERT_EQ(peek(encode(sample_entry(7, 100'000)).substr(0, 256), entry), Verdict::good);
  EXPECT_EQ(entry.inputs.instantiation, "scale<float,7>");
  EXPECT_TRUE(entry.cubin.empty());
}

TEST(Entry, RandomContentsComeBackUnchanged) {
  std::mt19937 random(1);
  auto text = [&] { return random_bytes(random(), random() % 40); };
  for (int round = 0; round < 300; ++round) {
    Entry entry{
        .inputs = {text(), text(), text(), text()}, .symbol = text(), .log = text(), .cubin = text() + "x"};
    for (unsigned i = random() % 5; i > 0; --i) entry.inputs.options.push_back(text());
    for (unsigned i = random() % 5; i > 0; --i) entry.inputs.parts.push_back({text(), Digest::of(text())});
    Entry back = sample_entry(9);
    ASSERT_EQ(decode(encode(entry), back), Verdict::good);
    ASSERT_EQ(back.inputs, entry.inputs);
    ASSERT_TRUE(same_entry(back, entry));
  }
}

TEST(Entry, PastTheLimitTheRefusalNamesIt) {
  Entry entry = sample_entry(1);
  entry.cubin.resize(max_entry_bytes);
  EXPECT_TRUE(fails_with([&] { encode(entry); }, ErrorCode::limit_exceeded, {"scale<float,1>", "256 MiB"}));
}

}  // namespace cukiln::cache
