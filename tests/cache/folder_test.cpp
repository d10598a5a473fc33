#include "cache/folder.hpp"

#include <gmock/gmock.h>
#include <grp.h>

#include "cache/key_lock.hpp"
#include "testing/rigs/cache_client.hpp"
#include "testing/rigs/processes.hpp"
#include "testing/rigs/scratch.hpp"

namespace cukiln::cache {
using namespace test;
using testing::ElementsAre;
using testing::HasSubstr;

class CacheFolder : public testing::Test {
 protected:
  static constexpr uid_t first_user = 61001;
  static constexpr uid_t second_user = 61002;
  static constexpr gid_t team = 61000;

  static mode_t mode_of(const std::string& path) {
    return static_cast<mode_t>(std::filesystem::status(path).permissions());
  }

  /// Root passes every permission check, so it runs `body` in a child that has given up being root.
  static bool as_user(uid_t user, const std::function<bool()>& body) {
    return Child([&] {
             ::umask(077);
             if (::geteuid() != 0) return body();
             return ::setgroups(1, &team) == 0 && ::setgid(user) == 0 && ::setuid(user) == 0 && body();
           })
        .succeeded();
  }
  static bool can_be_others() {
    return ::geteuid() == 0 && as_user(first_user, [] { return true; });
  }

  void SetUp() override {
    ::chmod(scratch.path().c_str(), 0755);
    ::mkdir(dir.c_str(), 0700);
  }

  ScratchDir scratch;
  std::string dir = scratch / "cache";
};

TEST_F(CacheFolder, TheDefaultFollowsXdgAndIsPrivate) {
  ScopedEnv home("HOME", scratch.path());
  for (const char* ignored : {"", "relative"}) {
    ScopedEnv caches("XDG_CACHE_HOME", ignored);
    EXPECT_EQ(default_dir(), scratch / ".cache/cukiln");
  }
  ScopedEnv caches("XDG_CACHE_HOME", scratch / "xdg");
  ASSERT_EQ(default_dir(), scratch / "xdg/cukiln");
  CacheClient({.dir = default_dir()}).get(1);
  EXPECT_EQ(mode_of(default_dir()), 0700U);
  EXPECT_EQ(mode_of(folder_at(default_dir()).entry_path(sample_key(1))), 0600U);
}

TEST_F(CacheFolder, AnUnusableOneWarnsOnceAndTheCallerGetsItsKernel) {
  std::string file = scratch.write("file", "mine");
  std::filesystem::create_symlink(scratch / "nowhere", scratch / "dangling");
  for (const std::string& place : {std::string(), file, file + "/below", scratch / "dangling"}) {
    CacheClient client({.dir = place});
    for (int number : {1, 1, 2}) EXPECT_EQ(client.get(number), Origin::compiled);
    EXPECT_THAT(client.warnings, ElementsAre(HasSubstr(place.empty() ? "CUKILN_CACHE_DIR" : place)));
  }
  EXPECT_EQ(read_file(file), "mine");
}

TEST_F(CacheFolder, AReadOnlyOneServesHitsSilentlyAndMissesWithOneWarning) {
  if (::geteuid() == 0 && !can_be_others()) GTEST_SKIP() << "root cannot become another user here";
  ::chmod(dir.c_str(), 0755);
  CacheClient({.dir = dir}).get(1);
  ::chmod(dir.c_str(), 0555);
  EXPECT_TRUE(as_user(first_user, [&] {
    CacheClient client({.dir = dir});
    return client.get(1) == Origin::disk && client.log.empty() && client.get(2) == Origin::compiled &&
           client.get(3) == Origin::compiled && client.warnings.size() == 1;
  }));
  ::chmod(dir.c_str(), 0755);
}

TEST_F(CacheFolder, AGroupSharesOneWhateverItsUmask) {
  if (!can_be_others()) GTEST_SKIP() << "needs root, to act as two users";
  ASSERT_EQ(::chown(dir.c_str(), 0, team), 0);
  for (const auto& [mode, path] : {std::pair(0770, dir), std::pair(02770, dir + "/made/by/cukiln")}) {
    ::chmod(dir.c_str(), mode);
    const std::string& shared = path;
    EXPECT_TRUE(as_user(first_user, [&] { return CacheClient({.dir = shared}).get(1) == Origin::compiled; }));
    EXPECT_TRUE(as_user(second_user, [&] {
      CacheClient client({.dir = shared, .max_bytes = 1000});
      return client.get(1) == Origin::disk && client.get(2) == Origin::compiled &&
             client.counters().evictions == 1 && client.log.empty();
    })) << shared;
  }
}

TEST_F(CacheFolder, OneThatAStrangerMadeInAPublicFolderIsNotTrustedButRootsIs) {
  if (!can_be_others()) GTEST_SKIP() << "needs root, to act as two users";
  ::chmod(dir.c_str(), 01777);
  const auto origin_is = [](const std::string& path, Origin origin, const std::string& warning = "") {
    ::umask(022);
    CacheClient client({.dir = path});
    return client.get(1) == origin && client.log.find(warning) != std::string::npos;
  };
  for (const std::string& planted : {dir + "/direct", dir + "/deep/below"}) {
    EXPECT_TRUE(as_user(first_user, [&] { return origin_is(planted, Origin::compiled); }));
    EXPECT_TRUE(as_user(second_user, [&] { return origin_is(planted, Origin::compiled, "not trusted"); }));
    EXPECT_TRUE(as_user(first_user, [&] { return origin_is(planted, Origin::disk); }));
  }
  EXPECT_TRUE(Child([&] { return origin_is(dir + "/roots", Origin::compiled); }).succeeded());
  EXPECT_TRUE(as_user(second_user, [&] { return origin_is(dir + "/roots", Origin::disk); }));
}

TEST_F(CacheFolder, AChildDoesNotKeepTheLockOfAParentThatWasKilled) {
  const Folder folder = Folder::create(FileSystem::real(), dir);
  Shared<std::atomic<pid_t>> orphan;
  Child parent([&] {
    const std::optional<KeyLock> lock = KeyLock::try_acquire(folder, sample_key(1));
    if (lock && ::fork() == 0) *orphan = ::getpid();
    return ::sleep(60) == 0;
  });
  ASSERT_TRUE(eventually([&] { return *orphan != 0; }));
  EXPECT_FALSE(KeyLock::try_acquire(folder, sample_key(1)));
  parent.kill();
  EXPECT_TRUE(KeyLock::try_acquire(folder, sample_key(1)));
  ::kill(*orphan, SIGKILL);
}

TEST_F(CacheFolder, OneThatEveryoneCanWriteGetsAPrivateSubfolder) {
  plant(folder_at(dir), sample_entry(1, 256, 9));
  ::chmod(dir.c_str(), 01777);
  CacheClient client({.dir = dir});
  EXPECT_EQ(client.get(1), Origin::compiled);
  EXPECT_EQ(client.get(1), Origin::disk);
  EXPECT_EQ(folder_at(dir).path(), dir + "/cukiln-" + std::to_string(::geteuid()));
  EXPECT_EQ(mode_of(folder_at(dir).path()), 0700U);
}

TEST_F(CacheFolder, APrivateSubfolderThatIsALinkOrOpenToAllIsRefused) {
  ::chmod(dir.c_str(), 0777);
  std::string subfolder = dir + "/cukiln-" + std::to_string(::geteuid());
  auto expect_refusal = [&] {
    CacheClient client({.dir = dir});
    EXPECT_EQ(client.get(1), Origin::compiled);
    EXPECT_THAT(client.warnings, ElementsAre(HasSubstr("not a private folder")));
  };
  plant(folder_at(scratch / "other"), sample_entry(1, 256, 9));
  std::filesystem::create_directory_symlink(scratch / "other", subfolder);
  expect_refusal();
  std::filesystem::remove(subfolder);
  std::filesystem::rename(scratch / "other", subfolder);
  ::chmod(subfolder.c_str(), 0777);
  expect_refusal();
}

TEST_F(CacheFolder, AnotherUsersFilesInAPublicFolderAreNeverLoaded) {
  if (!can_be_others()) GTEST_SKIP() << "needs root, to own files as another user";
  ::chmod(dir.c_str(), 0777);
  Folder folder = folder_at(dir);
  plant(folder, sample_entry(1, 256, 9));
  ASSERT_EQ(::chown(folder.entry_path(sample_key(1)).c_str(), first_user, team), 0);
  EXPECT_EQ(CacheClient({.dir = dir}).get(1), Origin::compiled);
  ASSERT_EQ(::chown(folder.path().c_str(), first_user, team), 0);
  EXPECT_EQ(CacheClient({.dir = dir}).get(1), Origin::compiled);
}

}  // namespace cukiln::cache
