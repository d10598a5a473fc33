#include "cache/remote/remote_store.hpp"

#include <cukiln/testing/errors.hpp>
#include "tests/cache/remote/fleet_fixture.hpp"

namespace cukiln::cache {
using namespace test;
using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

class Fleet : public FleetFixture {
 protected:
  /// Publishes a sample as the server's only key, and returns its name there.
  std::string publish_alone(const RedisServer& server, int number) {
    server.call({"FLUSHALL"});
    CacheClient(new_host(server.url())).get(number);
    return server.call({"RANDOMKEY"}).value();
  }

  /// Another host, which compiles sample 1 until `release` is set.
  std::unique_ptr<Child> start_holder(const std::string& url) {
    Shared<std::atomic<bool>> compiling;
    auto child = std::make_unique<Child>([&] {
      CacheClient(new_host(url)).get(1, [&] {
        *compiling = true;
        eventually([&] { return release->load(); });
      });
      return true;
    });
    EXPECT_TRUE(eventually([&] { return compiling->load(); }));
    return child;
  }

  Shared<std::atomic<bool>> release;
};

TEST_F(Fleet, AnotherHostGetsTheKernelAndKeepsItOnDisk) {
  RedisServer server;
  std::string name = publish_alone(server, 1);
  EXPECT_THAT(name, testing::MatchesRegex("cukiln:[0-9a-f]{8}:" + sample_key(1).hex()));
  EXPECT_EQ(server.call({"DBSIZE"}), "1");
  EXPECT_GT(std::stoi(server.call({"TTL", name}).value()), 0);
  CacheClient host(new_host(server.url()));
  EXPECT_EQ(host.get(1), Origin::remote);
  EXPECT_EQ(host.get(1), Origin::disk);
  EXPECT_EQ(Cache(new_host(server.url())).find(sample_key(1)).value().origin, Origin::remote);
}

TEST_F(Fleet, EightHostsCompileSixtyFourKeysOnceEach) {
  RedisServer server;
  Shared<std::atomic<int>> compiles;
  int successes = run_together(8, [&](int rank) {
    CacheClient host(new_host(server.url("lease=60")));
    for (int i = 0; i < 64; ++i) host.get((i + rank % 2 * 32) % 64, [&] { ++*compiles; });
    return host.log.empty();
  });
  EXPECT_EQ(successes, 8);
  EXPECT_EQ(*compiles, 64);
}

TEST_F(Fleet, ACompileLongerThanItsLeaseKeepsIt) {
  RedisServer server;
  auto holder = start_holder(server.url("lease=2"));
  auto until = std::chrono::steady_clock::now() + 3s;
  Found found = Cache(new_host(server.url("lease=2")))
                    .find_or_compile(
                        sample_key(1), [] { return sample_entry(1); },
                        [&] { *release = std::chrono::steady_clock::now() > until; });
  EXPECT_EQ(found.origin, Origin::remote);
}

TEST_F(Fleet, ADeadHoldersLeaseRunsOut) {
  RedisServer server;
  start_holder(server.url("lease=0.3"))->kill();
  CacheClient waiter(new_host(server.url()));
  EXPECT_EQ(waiter.get(1), Origin::compiled);
  EXPECT_EQ(waiter.counters().lock_timeouts, 0U);
  EXPECT_EQ(waiter.log, "");
}

TEST_F(Fleet, PastTheLockTimeoutAWaiterCompilesForItself) {
  RedisServer server;
  auto holder = start_holder(server.url("lease=60"));
  CacheOptions options = new_host(server.url());
  options.lock_timeout = 50ms;
  CacheClient waiter(options);
  EXPECT_EQ(waiter.get(1), Origin::compiled);
  EXPECT_EQ(waiter.counters().lock_timeouts, 1U);
}

TEST_F(Fleet, AFailedCompileGivesBackItsLease) {
  RedisServer server;
  CacheClient host(new_host(server.url("lease=60")));
  auto broken = [&] { throw Error(ErrorCode::compile_failed, server.call({"DBSIZE"}).value() + " lease"); };
  EXPECT_TRUE(fails_with([&] { host.get(1, broken); }, ErrorCode::compile_failed, {"1 lease"}));
  EXPECT_EQ(server.call({"DBSIZE"}), "0");
}

TEST_F(Fleet, AForgedEntryIsNeverLoadedAndIsReplaced) {
  RedisServer server;
  std::string of_another_key = server.call({"GET", publish_alone(server, 2)}).value();
  std::string name = publish_alone(server, 1);
  std::string flipped = server.call({"GET", name}).value();
  flipped.back() ^= 1;
  std::string rival = encode(sample_entry(1, 256, 9));
  for (const std::string& forged :
       {std::string(), flipped, of_another_key, rival, Signer("guess").sign(name, rival)}) {
    server.call({"SET", name, forged});
    expect_one_fault(server.url(), "wrong signature");
    EXPECT_EQ(CacheClient(new_host(server.url())).get(1), Origin::remote);
    EXPECT_EQ(server.call({"DBSIZE"}), "1");
  }
}

TEST_F(Fleet, AForgedOrStuckLeaseHoldsNobodyUp) {
  RedisServer server;
  std::string lease = publish_alone(server, 1) + ":lease";
  server.call({"FLUSHALL"});
  server.call({"SET", lease, "mine for ever"});
  expect_one_fault(server.url(), "lease with a wrong signature");
  server.call({"FLUSHALL"});
  server.call({"SET", lease, Signer(secret).sign(lease, "replayed")});
  expect_one_fault(server.url("lease=0.1&timeout=2"), "nobody renews");
}

TEST_F(Fleet, ANewerFormatIsAMissAndIsLeftAlone) {
  RedisServer server;
  std::string name = publish_alone(server, 1);
  std::string newer = Signer(secret).sign(name, in_next_format(sample_entry(1)));
  server.call({"SET", name, newer});
  EXPECT_EQ(CacheClient(new_host(server.url())).get(1), Origin::compiled);
  EXPECT_EQ(server.call({"GET", name}), newer);
}

TEST_F(Fleet, FleetsWithDifferentSecretsShareAServerAndNothingElse) {
  RedisServer server;
  publish_alone(server, 1);
  CacheOptions options = new_host(server.url());
  options.remote_key = "another secret, as long as it must be";
  CacheClient stranger(options);
  EXPECT_EQ(stranger.get(1), Origin::compiled);
  EXPECT_EQ(stranger.log, "");
  EXPECT_EQ(CacheClient(new_host(server.url())).get(1), Origin::remote);
}

TEST_F(Fleet, AServerThatRecoversIsUsedAgainAfterThePause) {
  RedisServer server({"--maxmemory", "1"});
  CacheClient host(new_host(server.url("pause=0.05")));
  host.get(2);
  EXPECT_THAT(host.warnings, ElementsAre(HasSubstr("out of memory")));
  server.call({"CONFIG", "SET", "maxmemory", "0"});
  publish_alone(server, 1);
  std::this_thread::sleep_for(50ms);
  EXPECT_EQ(host.get(1), Origin::remote);
}

TEST(FleetSettings, AnAddressWithoutASecretIsRefused) {
  LoopbackPort port;
  EXPECT_TRUE(fails_with([&] { Cache cache({.remote = "redis://" + port.address()}); },
                         ErrorCode::invalid_argument, {"CUKILN_REMOTE_KEY"}));
}

}  // namespace cukiln::cache
