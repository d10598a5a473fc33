#include "cache/maintenance.hpp"

#include <gtest/gtest.h>

#include "cache/key_lock.hpp"
#include "testing/rigs/cache_client.hpp"
#include "testing/rigs/processes.hpp"
#include "testing/rigs/scratch.hpp"
#include "tests/cache/support/faulty_files.hpp"

namespace cukiln::cache {
using namespace test;
using namespace std::chrono_literals;

class Maintenance : public testing::Test {
 protected:
  /// Samples 1 to 5, where sample n was last used n days ago.
  void plant_five() {
    for (int number = 1; number <= 5; ++number) {
      plant(folder, sample_entry(number));
      make_older(path_of(number), 24h * number);
    }
  }
  std::string path_of(int number) const { return folder.entry_path(sample_key(number)); }
  std::string write_at(const std::string& path) { return dir.write(path.substr(dir.path().size() + 1), "x"); }

  ScratchDir dir;
  Folder folder = folder_at(dir.path());
  std::uint64_t each = encode(sample_entry(1)).size();
};

TEST_F(Maintenance, PrunesBySizeOldestFirstAndNoFurther) {
  plant_five();
  PruneReport report = prune(folder, {.max_bytes = 2 * each});
  EXPECT_EQ(files_under(dir.path()), (std::set{path_of(1), path_of(2)}));
  EXPECT_EQ(report.removed_bytes, 3 * each);
  EXPECT_EQ(report.kept, 2U);
}

TEST_F(Maintenance, PrunesByAge) {
  plant_five();
  prune(folder, {.max_age = 36h});
  EXPECT_EQ(files_under(dir.path()), std::set{path_of(1)});
}

TEST_F(Maintenance, ADryRunReportsTheSameAndRemovesNothing) {
  plant_five();
  make_older(write_at(temporary_path(path_of(1))), 1h);
  write_at(folder.lock_path(sample_key(1)));
  auto before = files_under(dir.path());
  PruneReport report = prune(folder, {.max_bytes = each, .dry_run = true});
  EXPECT_EQ(report.removed.size(), 4U);
  EXPECT_EQ(report.removed.front().key, sample_key(5));
  EXPECT_EQ(files_under(dir.path()), before);
}

TEST_F(Maintenance, AbandonedFilesGoAndLiveOnesStay) {
  make_older(write_at(temporary_path(path_of(1))), 1h);
  write_at(folder.lock_path(sample_key(1)));
  std::string being_written = write_at(temporary_path(path_of(2)));
  auto held = KeyLock::try_acquire(folder, sample_key(2));
  EXPECT_EQ(prune(folder, {}).leftovers, 2U);
  EXPECT_EQ(files_under(dir.path()), (std::set{being_written, folder.lock_path(sample_key(2))}));
}

TEST_F(Maintenance, OnlyCukilnsOwnFilesAreEverRemoved) {
  ScratchDir elsewhere;
  std::string key = "ab" + std::string(30, '0');
  std::string outside = elsewhere.write("cd" + std::string(30, '0') + ".cukiln", "x");
  for (const std::string& name : {std::string("notes.txt"), std::string("ab/notes.cukiln"), "ab/" + key,
                                  "ab/" + key + ".cukiln.bak", "ef/" + key + ".cukiln", key + ".cukiln",
                                  "deep/ab/" + key + ".cukiln", "ab/" + key + ".cukiln-lock/inside"}) {
    make_older(dir.write(name, "x"), 1000h);
  }
  std::filesystem::create_directory_symlink(elsewhere.path(), dir / "cd");
  std::filesystem::create_symlink(outside, dir / ("ab/" + key + ".cukiln"));
  auto theirs = files_under(dir.path());

  CacheClient({.dir = dir.path()}).get(9);
  EXPECT_TRUE(verify(folder, true).damage.empty());
  EXPECT_EQ(prune(folder, {.max_bytes = 0}).removed.size(), 1U);
  plant_five();
  write_at(temporary_path(path_of(1)));
  EXPECT_EQ(clear(folder).removed.size(), 5U);
  EXPECT_EQ(files_under(dir.path()), theirs);
  EXPECT_EQ(read_file(outside), "x");
}

TEST_F(Maintenance, WhatCannotBeRemovedIsReportedAndTheRestGoes) {
  plant_five();
  FaultyFiles files(
      [&](std::string_view call, auto& path) { return call == "unlink" && path == path_of(5) ? EACCES : 0; });
  PruneReport report = clear(Folder::create(files, dir.path()));
  EXPECT_EQ(report.failures, 1U);
  EXPECT_NE(report.first_failure.find("Permission denied"), std::string::npos);
  EXPECT_EQ(files_under(dir.path()), std::set{path_of(5)});
}

TEST_F(Maintenance, PruningTenThousandBesideReadersHoldsTheLimitAndFailsNoReader) {
  constexpr int count = 10'000;
  for (int number = 0; number < count; ++number) plant(folder, sample_entry(number, 16));
  Shared<std::atomic<bool>> pruned;
  int successes = run_together(3, [&](int rank) {
    if (rank == 0) return *pruned = prune(folder, {.max_bytes = 100'000}).removed.size() > 9000;
    CacheClient reader({.dir = dir.path()});
    std::minstd_rand random(rank);
    bool right = true;
    eventually([&] {
      for (int i = 0; i < 20; ++i) {
        std::uint64_t number = random() % count;
        auto found = reader.cache.find(sample_key(number));
        right &= !found || same_entry(found->entry, sample_entry(number, 16));
      }
      return pruned->load();
    });
    return right && reader.log.empty();
  });
  EXPECT_EQ(successes, 3);
  EXPECT_LE(entry_bytes_in(folder), 100'000U);
}

TEST_F(Maintenance, VerifyFindsDamageAndRepairRemovesOnlyThat) {
  plant_five();
  plant(folder, sample_key(2), "");
  plant(folder, sample_key(3), encode(sample_entry(4)));
  plant(folder, sample_key(5), in_next_format(sample_entry(5)));
  VerifyReport report = verify(folder, false);
  EXPECT_EQ(report.good, 2U);
  EXPECT_EQ(report.newer_format, 1U);
  EXPECT_EQ(report.damage.size(), 2U);
  EXPECT_EQ(files_under(dir.path()).size(), 5U);
  verify(folder, true);
  EXPECT_EQ(files_under(dir.path()), (std::set{path_of(1), path_of(4), path_of(5)}));
}

TEST_F(Maintenance, AGoodEntryPublishedDuringARepairSurvives) {
  plant(folder, sample_key(1), "damaged");
  bool published = false;
  FaultyFiles files([&](std::string_view call, auto&) {
    if ((call == "rename" || call == "unlink") && !std::exchange(published, true))
      plant(folder, sample_entry(1));
    return 0;
  });
  verify(Folder::create(files, dir.path()), true);
  ASSERT_TRUE(published);
  EXPECT_EQ(CacheClient({.dir = dir.path()}).get(1), Origin::disk);
}

TEST_F(Maintenance, RepairKeepsWhatItMerelyCouldNotRead) {
  plant(folder, sample_entry(1));
  FaultyFiles files([](std::string_view call, auto&) { return call == "pread" ? EIO : 0; });
  VerifyReport report = verify(Folder::create(files, dir.path()), true);
  ASSERT_EQ(report.damage.size(), 1U);
  EXPECT_FALSE(report.damage[0].removed);
  EXPECT_EQ(files_under(dir.path()), std::set{path_of(1)});
}

}  // namespace cukiln::cache
