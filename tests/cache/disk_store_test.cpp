// The disk tier under failing file calls and racing writers, and its size limit.
#include "cache/disk_store.hpp"

#include <gmock/gmock.h>

#include "cache/maintenance.hpp"
#include "testing/rigs/cache_client.hpp"
#include "testing/rigs/processes.hpp"
#include "testing/rigs/scratch.hpp"
#include "tests/cache/support/faulty_files.hpp"

namespace cukiln::cache {
using namespace test;
using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

class FileFault : public testing::TestWithParam<int> {};

TEST_P(FileFault, AtEachCallInTurnStillGivesTheKernel) {
  const std::uint64_t room_for_one = encode(sample_entry(1)).size() + 10;
  std::set<std::string> failed_calls;
  for (int victim = 0;; ++victim) {
    ScratchDir scratch;
    int calls = 0;
    std::string failed;
    FaultyFiles files(
        [&](std::string_view call, auto&) { return calls++ == victim ? (failed = call, GetParam()) : 0; });
    // A new folder, a miss, a hit, and a miss that evicts.
    CacheClient client({.dir = scratch / "cache", .max_bytes = room_for_one, .files = &files});
    for (int number : {1, 1, 2}) ASSERT_NO_THROW(client.get(number)) << failed << ", call " << victim;
    if (failed.empty()) break;
    failed_calls.insert(failed);

    if (client.counters().disk_faults == 0) {
      // Only a call that the cache can do without may fail uncounted, and then nothing is lost.
      EXPECT_THAT(failed, testing::AnyOf("touch", "fchmod", "chmod", "close", "flock", "unlink"));
      EXPECT_EQ(client.get(2), Origin::disk) << failed << ", call " << victim;
    } else {
      EXPECT_EQ(client.warnings.size(), 1U);
    }
    EXPECT_TRUE(verify(folder_at(scratch / "cache"), false).damage.empty()) << failed << ", call " << victim;
  }
  EXPECT_EQ(failed_calls.size(), 16U) << "the scenario must reach every method of FileSystem";
}

INSTANTIATE_TEST_SUITE_P(Disk, FileFault, testing::Values(EIO, ENOSPC, ESTALE, ENOLCK));

TEST(DiskStore, AFullDiskWarnsOnceAndLeavesNoPieces) {
  ScratchDir dir;
  FaultyFiles files([](std::string_view call, auto&) { return call == "pwrite" ? ENOSPC : 0; });
  CacheClient client({.dir = dir.path(), .files = &files});
  for (int number : {1, 2, 3}) EXPECT_EQ(client.get(number), Origin::compiled);
  EXPECT_THAT(client.warnings, ElementsAre(HasSubstr("No space left")));
  EXPECT_EQ(client.counters().disk_faults, 3U);
  EXPECT_TRUE(files_under(dir.path()).empty());
}

TEST(DiskStore, InterruptedCallsAreRepeated) {
  ScratchDir dir;
  bool interrupt = false;
  FaultyFiles files([&](std::string_view call, auto&) {
    bool can_block = call == "open" || call == "pread" || call == "pwrite" || call == "fsync";
    return can_block && (interrupt = !interrupt) ? EINTR : 0;
  });
  CacheClient client({.dir = dir.path(), .files = &files});
  client.get(1);
  EXPECT_EQ(client.get(1), Origin::disk);
  EXPECT_EQ(client.log, "");
}

TEST(DiskStore, TheLoserOfAPublishRaceOnNfsRunsItsOwnBytes) {
  ScratchDir dir;
  FaultyFiles files([](std::string_view call, const std::string& path) {
    return call == "rename" ? EEXIST : call == "open" && path.ends_with(".cukiln") ? ENOENT : 0;
  });
  plant(folder_at(dir.path()), sample_entry(1, 256, 7));
  CacheClient client({.dir = dir.path(), .files = &files});
  EXPECT_EQ(client.get(1), Origin::compiled);
  EXPECT_EQ(client.counters().disk_faults, 1U);
}

TEST(DiskStore, WithoutLocksWorkIsRepeatedAndResultsStayRight) {
  ScratchDir dir;
  FaultyFiles files([](std::string_view call, auto&) { return call == "flock" ? ENOLCK : 0; });
  Shared<std::atomic<int>> compiling;
  int successes = run_together(4, [&](int) {
    CacheClient client({.dir = dir.path(), .files = &files});
    client.get(1, [&] {
      ++*compiling;
      eventually([&] { return *compiling == 4; });
    });
    return client.get(1) == Origin::disk && client.warnings.size() == 1;
  });
  EXPECT_EQ(successes, 4);
  EXPECT_EQ(*compiling, 4);
  EXPECT_EQ(files_under(dir.path()).size(), 2U);
}

TEST(DiskStore, RacingWritersNeverShowAMixture) {
  ScratchDir dir;
  const std::string rivals[] = {encode(sample_entry(1, 30'000, 0)), encode(sample_entry(1, 50'000, 1))};
  plant(folder_at(dir.path()), sample_key(1), rivals[0]);
  Shared<std::atomic<int>> writers_done;
  int successes = run_together(3, [&](int rank) {
    FaultyFiles short_writes([](auto, auto&) { return 0; });
    Tally tally;
    DiskStore store(short_writes, dir.path(), 0, tally);
    if (rank < 2) {
      for (int round = 0; round < 50; ++round) store.publish(sample_key(1), rivals[rank]);
      return ++*writers_done > 0;
    }
    do {
      EntryFile file = store.find(sample_key(1), {}).file;
      if (file.state != EntryState::good || encode(file.entry) != rivals[file.entry.resources.registers])
        return false;
    } while (*writers_done < 2);
    return true;
  });
  EXPECT_EQ(successes, 3);
}

TEST(SizeLimit, TheLeastRecentlyUsedGoFirst) {
  ScratchDir dir;
  Folder folder = folder_at(dir.path());
  CacheClient client({.dir = dir.path(), .max_bytes = encode(sample_entry(1)).size() * 7 / 2});
  for (int number : {1, 2, 3}) {
    client.get(number);
    make_older(folder.entry_path(sample_key(number)), 1h * (10 - number));
  }
  EXPECT_EQ(client.get(1), Origin::disk);
  client.get(4);
  EXPECT_EQ(client.counters().evictions, 1U);
  for (int number : {1, 2, 3, 4}) EXPECT_EQ(client.cache.find(sample_key(number)).has_value(), number != 2);
}

TEST(SizeLimit, HoldsAfterEveryPublishAndScansRarely) {
  ScratchDir dir;
  int scans = 0;
  FaultyFiles files([&](std::string_view call, const std::string& path) {
    scans += call == "list" && path == dir.path();
    return call == "fsync" ? EINVAL : 0;
  });
  CacheClient client({.dir = dir.path(), .max_bytes = 60'000, .files = &files});
  for (int number = 0; number < 160; ++number) {
    client.get(number);
    ASSERT_LE(entry_bytes_in(folder_at(dir.path())), 60'000U);
  }
  EXPECT_LE(scans, 15);
  EXPECT_EQ(client.log, "");
}

TEST(SizeLimit, HoldsAcrossProcesses) {
  ScratchDir dir;
  int successes = run_together(6, [&](int rank) {
    CacheClient client({.dir = dir.path(), .max_bytes = 10'000});
    for (int i = 0; i < 15; ++i) client.get(rank * 100 + i);
    return client.log.empty();
  });
  EXPECT_EQ(successes, 6);
  EXPECT_LE(entry_bytes_in(folder_at(dir.path())), 10'000U);
}

TEST(SizeLimit, ALostOrSpoiltLedgerIsRebuilt) {
  for (const std::string& ledger :
       {std::string(), std::string("short"), std::string(16, '\0'), std::string(16, '\xff')}) {
    ScratchDir dir;
    for (int number = 0; number < 20; ++number) plant(folder_at(dir.path()), sample_entry(number));
    dir.write("cukiln.usage", ledger);
    CacheClient client({.dir = dir.path(), .max_bytes = 3000});
    client.get(99);
    EXPECT_LE(entry_bytes_in(folder_at(dir.path())), 3000U);
    EXPECT_EQ(client.get(99), Origin::disk);
  }
}

TEST(SizeLimit, AnEntryLargerThanTheLimitEvictsNothing) {
  ScratchDir dir;
  CacheClient client({.dir = dir.path(), .max_bytes = 2000});
  client.get(1);
  EXPECT_EQ(
      client.cache.find_or_compile(sample_key(2), [] { return sample_entry(2, 5000); }).entry.cubin.size(),
      5000U);
  EXPECT_THAT(client.warnings, ElementsAre(HasSubstr("CUKILN_CACHE_MAX_SIZE")));
  EXPECT_EQ(client.get(1), Origin::disk);
}

}  // namespace cukiln::cache
