#include "cache/bundle.hpp"

#include <gmock/gmock.h>

#include <cukiln/testing/errors.hpp>
#include "testing/rigs/cache_client.hpp"
#include "testing/rigs/scratch.hpp"
#include "tests/cache/support/faulty_files.hpp"

namespace cukiln::cache {
using namespace test;

class BundleFile : public testing::Test {
 protected:
  static Entry sample_in(int number, std::uint32_t format) {
    Entry entry = sample_entry(number);
    entry.format = format;
    return entry;
  }

  std::string write(const std::string& name, const std::vector<int>& numbers,
                    std::uint32_t format = entry_format) const {
    BundleWriter writer;
    for (int number : numbers) writer.add(sample_in(number, format));
    writer.write(dir / name);
    return dir / name;
  }

  static bool is_sample(const std::optional<Entry>& entry, int number, std::uint32_t format = entry_format) {
    Entry expected = sample_in(number, format);
    expected.log.clear();
    return entry && same_entry(*entry, expected);
  }

  static void check_all(const std::string& path) {
    Bundle::open(path).for_each([](Entry&&, std::uint64_t) {});
  }

  ScratchDir dir;
};

TEST_F(BundleFile, Format1FixtureOpensAndIsStillWhatIsWritten) {
  const std::string fixture = CUKILN_CACHE_FIXTURES "/format1.bundle";
  Bundle bundle = Bundle::open(fixture);
  EXPECT_EQ(bundle.size(), 3U);
  for (int number : {1, 2, 3}) EXPECT_TRUE(is_sample(bundle.find(sample_request_key(number)), number, 1));
  EXPECT_FALSE(bundle.find(sample_request_key(4)));
  EXPECT_EQ(read_file(write("new", {1, 2, 3}, 1)), read_file(fixture));
}

TEST_F(BundleFile, FindsEveryKeyHoweverTheyAreSpread) {
  for (int count : {0, 1, 128, 129, 1500}) {
    for (bool bunched : {false, true}) {
      auto key_of = [&](int number) {
        Digest key = sample_request_key(number);
        if (bunched) key.bytes[0] = number % 8 == 0 ? 0xff : 0x20;
        return key;
      };
      BundleWriter writer;
      for (int number = 0; number < count; ++number)
        writer.add(Entry{.request_key = key_of(number), .cubin = "x"});
      writer.write(dir / "b");
      Bundle bundle = Bundle::open(dir / "b");
      for (int number = 0; number < count + 50; ++number) {
        ASSERT_EQ(bundle.find(key_of(number)).has_value(), number < count) << number << " of " << count;
      }
    }
  }
}

TEST_F(BundleFile, BytesDependOnNeitherOrderNorLogsNorMerging) {
  BundleWriter merged;
  merged.add(Bundle::open(write("a", {4, 2})));
  merged.add(Bundle::open(write("b", {2, 1})));
  Entry logged = sample_entry(3);
  logged.log = "compile time = 12.5 ms";
  merged.add(logged);
  merged.write(dir / "merged");
  EXPECT_EQ(read_file(dir / "merged"), read_file(write("direct", {1, 2, 3, 4})));
}

TEST_F(BundleFile, OfTwoCompilersTheOlderStaysInEitherOrder) {
  for (auto versions : {std::pair(12080, 13000), std::pair(13000, 12080)}) {
    BundleWriter writer;
    for (int version : {versions.first, versions.second})
      writer.add(Entry{.cuda_version = version, .cubin = "x"});
    writer.write(dir / "b");
    EXPECT_EQ(Bundle::open(dir / "b").find({}).value().cuda_version, 12080);
  }
}

TEST_F(BundleFile, DamageToAnyByteIsFoundAndNeverServed) {
  const std::string good = read_file(write("good", {1, 2}));
  for (std::size_t at = 0; at < good.size(); ++at) {
    std::string bytes = good;
    bytes[at] = static_cast<char>(bytes[at] ^ 1 << at % 8);
    std::filesystem::remove(dir / "bad");
    std::string path = dir.write("bad", bytes);
    ASSERT_TRUE(fails_with([&] { check_all(path); }, ErrorCode::invalid_file, {path})) << "byte " << at;
    Cache cache({.bundles = {path}});
    for (int number : {1, 2}) {
      auto found = cache.find_in_bundles(sample_request_key(number));
      ASSERT_TRUE(!found || is_sample(found->entry, number)) << "byte " << at;
    }
  }
}

TEST_F(BundleFile, AnEntrySwappedForAWellFormedOneIsRefused) {
  std::string bytes = read_file(write("good", {1}));
  Entry forged = sample_entry(1, 256, 9);
  forged.log.clear();
  std::string replacement = encode(forged);
  bytes.replace(bytes.size() - replacement.size(), replacement.size(), replacement);
  Bundle bundle = Bundle::open(dir.write("forged", bytes));
  EXPECT_TRUE(
      fails_with([&] { bundle.find(sample_request_key(1)); }, ErrorCode::invalid_file, {"damaged entry"}));
}

TEST_F(BundleFile, WhatIsWrongWithAFileIsNamed) {
  const std::string good = read_file(write("good", {1}));
  auto refused = [&](const std::string& path, ErrorCode code, std::string_view why) {
    return fails_with([&] { Bundle::open(path); }, code, {path, why});
  };
  EXPECT_TRUE(refused(dir / "absent", ErrorCode::io, "No such file"));
  EXPECT_TRUE(refused(dir.path(), ErrorCode::invalid_file, "not a regular file"));
  EXPECT_TRUE(refused(dir.write("empty", ""), ErrorCode::invalid_file, "not a cuKiln bundle"));
  EXPECT_TRUE(refused(dir.write("cut", good.substr(0, 200)), ErrorCode::invalid_file, "has 200 bytes"));
  std::string header = good.substr(0, 56);
  header[24] = 2;
  seal(header);
  EXPECT_TRUE(refused(dir.write("newer", header + good.substr(56)), ErrorCode::invalid_file, "has format 2"));
}

TEST_F(BundleFile, AFailedWriteLeavesTheOldFileWhole) {
  std::string path = write("b", {1});
  const std::string before = read_file(path);
  BundleWriter writer;
  writer.add(sample_entry(2));
  for (std::string_view victim : {"open", "pwrite", "fsync", "close", "rename"}) {
    FaultyFiles files([&](std::string_view call, auto&) { return call == victim ? ENOSPC : 0; });
    EXPECT_TRUE(fails_with([&] { writer.write(path, files); }, ErrorCode::io, {"No space left"}));
    EXPECT_EQ(read_file(path), before);
    EXPECT_EQ(files_under(dir.path()).size(), 1U);
  }
}

TEST_F(BundleFile, AnOpenBundleOutlivesItsReplacementAndSurvivesTruncation) {
  Bundle replaced = Bundle::open(write("b", {1}));
  Bundle truncated = Bundle::open(write("b", {2}));
  std::filesystem::resize_file(dir / "b", 0);
  EXPECT_TRUE(is_sample(replaced.find(sample_request_key(1)), 1));
  EXPECT_TRUE(
      fails_with([&] { truncated.find(sample_request_key(2)); }, ErrorCode::invalid_file, {"cut short"}));
}

TEST_F(BundleFile, ServingAttemptsNoWriteLockOrTimestamp) {
  std::set<std::string> calls;
  FaultyFiles files([&](std::string_view call, auto&) { return calls.emplace(call), 0; });
  Cache cache({.dir = dir / "cache", .bundles = {write("b", {1})}, .files = &files});
  EXPECT_EQ(cache.find_in_bundles(sample_request_key(1)).value().origin, Origin::bundle);
  EXPECT_THAT(calls, testing::ElementsAre("fstat", "open", "pread"));
}

TEST_F(BundleFile, ABadBundleInTheListWarnsOnceAndTheOthersServe) {
  CacheClient client(
      {.bundles = {dir / "absent", dir.write("junk", "junk"), write("a", {1}), write("b", {2})}});
  for (int number : {1, 2, 3})
    EXPECT_EQ(client.cache.find_in_bundles(sample_request_key(number)).has_value(), number < 3);
  EXPECT_THAT(client.warnings, testing::ElementsAre(testing::HasSubstr("absent")));
  EXPECT_EQ(client.counters().bundle_faults, 2U);
}

}  // namespace cukiln::cache
