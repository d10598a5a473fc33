#include "cache/cache.hpp"

#include <gmock/gmock.h>

#include <future>

#include <cukiln/testing/errors.hpp>
#include "testing/rigs/cache_client.hpp"
#include "testing/rigs/processes.hpp"
#include "testing/rigs/scratch.hpp"
#include "tests/cache/support/faulty_files.hpp"

namespace cukiln::cache {
using namespace test;
using namespace std::chrono_literals;
using testing::ElementsAre;

class DiskCache : public testing::Test {
 protected:
  /// A process that is compiling sample 1, and never finishes.
  std::unique_ptr<Child> start_stuck_compile() {
    Shared<std::atomic<bool>> compiling;
    auto child = std::make_unique<Child>([&] {
      CacheClient({.dir = dir}).get(1, [&] {
        *compiling = true;
        ::pause();
      });
      return false;
    });
    EXPECT_TRUE(eventually([&] { return compiling->load(); }));
    return child;
  }

  ScratchDir scratch;
  std::string dir = scratch / "not yet/thére";
};

TEST_F(DiskCache, CompilesOnceThenHitsAndLeavesOnlyTheEntry) {
  CacheClient first({.dir = dir});
  EXPECT_EQ(first.get(1), Origin::compiled);
  EXPECT_EQ(first.counters().misses_absent, 1U);
  EXPECT_EQ(first.log, "");
  EXPECT_EQ(CacheClient({.dir = dir}).get(1), Origin::disk);
  Folder folder = folder_at(dir);
  EXPECT_EQ(files_under(dir), (std::set{folder.entry_path(sample_key(1)), folder.ledger_path()}));
}

TEST_F(DiskCache, FindCreatesNothing) {
  EXPECT_FALSE(Cache({.dir = dir}).find(sample_key(1)));
  EXPECT_TRUE(std::filesystem::is_empty(scratch.path()));
}

TEST_F(DiskCache, AFailedCompileStoresNothingAndFreesTheKey) {
  CacheClient client({.dir = dir});
  auto broken = [] { throw Error(ErrorCode::compile_failed, "broken"); };
  EXPECT_TRUE(fails_with([&] { client.get(1, broken); }, ErrorCode::compile_failed));
  EXPECT_TRUE(files_under(dir).empty());
  EXPECT_EQ(client.get(1), Origin::compiled);
  EXPECT_EQ(client.counters().wait_ns, 0U);
}

TEST_F(DiskCache, AHitListsNothingAndLocksNothing) {
  CacheClient({.dir = dir}).get(1);
  std::vector<std::string> calls;
  FaultyFiles files([&](std::string_view call, auto&) { return calls.emplace_back(call), 0; });
  EXPECT_EQ(CacheClient({.dir = dir, .files = &files}).get(1), Origin::disk);
  EXPECT_THAT(calls, ElementsAre("stat", "open", "fstat", "pread", "touch", "close"));
}

TEST_F(DiskCache, AnEntryIsSyncedBeforeItGetsItsName) {
  std::vector<std::string> calls;
  FaultyFiles files([&](std::string_view call, auto&) {
    if (call == "fsync" || call == "rename") calls.emplace_back(call);
    return 0;
  });
  CacheClient({.dir = dir, .files = &files}).get(1);
  EXPECT_THAT(calls, ElementsAre("fsync", "rename"));
}

TEST_F(DiskCache, RanksStartingTogetherOnAMissingFolderCompileOnce) {
  Shared<std::atomic<int>> compiles;
  int successes = run_together(32, [&](int) {
    CacheClient client({.dir = dir});
    client.get(1, [&] {
      ++*compiles;
      std::this_thread::sleep_for(50ms);
    });
    return client.log.empty();
  });
  EXPECT_EQ(successes, 32);
  EXPECT_EQ(*compiles, 1);
}

TEST_F(DiskCache, ThirtyTwoProcessesCompileSixtyFourKernelsOnceEach) {
  Shared<std::atomic<int>> compiles;
  int successes = run_together(32, [&](int rank) {
    CacheClient client({.dir = dir});
    for (int i = 0; i < 64; ++i) client.get((i + rank % 4 * 16) % 64, [&] { ++*compiles; });
    return client.log.empty();
  });
  EXPECT_EQ(successes, 32);
  EXPECT_EQ(*compiles, 64);
}

TEST_F(DiskCache, ThreadsWithACacheEachExcludeEachOther) {
  std::atomic<int> compiles = 0;
  std::vector<std::jthread> threads(8);
  for (auto& thread : threads) {
    thread = std::jthread([&] {
      CacheClient client({.dir = dir});
      for (int i = 0; i < 8; ++i) client.get(i, [&] { ++compiles; });
    });
  }
  threads.clear();
  EXPECT_EQ(compiles, 8);
}

TEST_F(DiskCache, AHolderThatDiesReleasesAtOnce) {
  auto holder = start_stuck_compile();
  CacheClient waiter({.dir = dir, .lock_timeout = 1h});
  int polls = 0;
  Found found = waiter.cache.find_or_compile(
      sample_key(1), [] { return sample_entry(1); },
      [&] {
        if (++polls == 3) holder->kill();
      });
  EXPECT_EQ(found.origin, Origin::compiled);
  EXPECT_EQ(polls, 3);
  EXPECT_GT(waiter.counters().wait_ns, 0U);
  EXPECT_EQ(waiter.counters().lock_timeouts, 0U);
}

TEST_F(DiskCache, BesideABlockedCompileOtherKeysResolveAndAWaiterTimesOut) {
  auto holder = start_stuck_compile();
  CacheClient client({.dir = dir, .lock_timeout = 50ms});
  EXPECT_EQ(client.get(2), Origin::compiled);
  EXPECT_EQ(client.counters().wait_ns, 0U);
  EXPECT_EQ(client.get(1), Origin::compiled);
  EXPECT_EQ(client.counters().lock_timeouts, 1U);
  EXPECT_EQ(client.get(1), Origin::disk);
}

TEST_F(DiskCache, AWaitCanBeCancelled) {
  auto holder = start_stuck_compile();
  auto cancel = [] { throw Error(ErrorCode::cancelled, "stop"); };
  auto wait = [&] {
    Cache({.dir = dir})
        .find_or_compile(
            sample_key(1), [] { return sample_entry(1); }, cancel);
  };
  EXPECT_TRUE(fails_with(wait, ErrorCode::cancelled));
}

TEST_F(DiskCache, AChildForkedDuringACompileKeepsNoLock) {
  std::optional<Child> child;
  CacheClient client({.dir = dir, .lock_timeout = 0ms});
  client.get(1, [&] { child.emplace([] { return ::pause() == 0; }); });
  std::filesystem::remove(folder_at(dir).entry_path(sample_key(1)));
  EXPECT_EQ(client.get(1), Origin::compiled);
  EXPECT_EQ(client.counters().lock_timeouts, 0U);
}

TEST_F(DiskCache, DamagedEntriesAreMissesAndAreRebuilt) {
  const std::string good = encode(sample_entry(1));
  std::string flipped = good;
  flipped.back() ^= 1;
  for (const std::string& bytes : {std::string(), good.substr(0, 100), flipped, encode(sample_entry(2))}) {
    plant(folder_at(dir), sample_key(1), bytes);
    CacheClient client({.dir = dir});
    EXPECT_EQ(client.get(1), Origin::compiled);
    EXPECT_EQ(client.counters().misses_damaged, 1U);
    EXPECT_THAT(client.warnings, ElementsAre(testing::HasSubstr(sample_key(1).hex())));
    EXPECT_EQ(client.get(1), Origin::disk);
  }
}

TEST_F(DiskCache, APipeOrAHugeFileInAnEntrysPlaceIsNotRead) {
  Folder folder = folder_at(dir);
  folder.make_shard(sample_key(1));
  ASSERT_EQ(::mkfifo(folder.entry_path(sample_key(1)).c_str(), 0600), 0);
  plant(folder, sample_entry(2));
  std::filesystem::resize_file(folder.entry_path(sample_key(2)), max_entry_bytes + 1);
  CacheClient client({.dir = dir});
  EXPECT_EQ(client.get(1), Origin::compiled);
  EXPECT_EQ(client.get(2), Origin::compiled);
  EXPECT_THAT(client.log,
              testing::AllOf(testing::HasSubstr("not a regular file"), testing::HasSubstr("256 MiB")));
}

TEST_F(DiskCache, ANewerFormatIsAMissAndIsLeftAlone) {
  std::string newer = in_next_format(sample_entry(1));
  plant(folder_at(dir), sample_key(1), newer);
  CacheClient client({.dir = dir});
  EXPECT_EQ(client.get(1), Origin::compiled);
  EXPECT_EQ(client.counters().misses_newer_format, 1U);
  EXPECT_EQ(read_file(folder_at(dir).entry_path(sample_key(1))), newer);
}

TEST_F(DiskCache, SurvivesItsFolderBeingRemoved) {
  CacheClient client({.dir = dir});
  client.get(1, [&] { std::filesystem::remove_all(dir); });
  EXPECT_EQ(client.get(1), Origin::disk);
  EXPECT_EQ(client.log, "");
}

}  // namespace cukiln::cache
