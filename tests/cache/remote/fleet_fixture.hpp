#pragma once

#include <gmock/gmock.h>

#include "testing/rigs/cache_client.hpp"
#include "testing/rigs/redis_server.hpp"

namespace cukiln::test {

class FleetFixture : public testing::Test {
 protected:
  static constexpr const char* secret = "the-whole-fleets-long-secret-hunter2";

  void SetUp() override {
    if (RedisServer::program().empty()) GTEST_SKIP() << "needs redis-server or valkey-server";
  }

  /// A host with an empty disk cache.
  cache::CacheOptions new_host(const std::string& url) {
    return {.dir = disks_ / cache::unique_token(), .remote = url, .remote_key = secret};
  }

  testing::AssertionResult shares_kernels(const std::string& url) {
    CacheClient first(new_host(url));
    first.get(1);
    CacheClient second(new_host(url));
    if (second.get(1) == Origin::remote && first.log.empty() && second.log.empty())
      return testing::AssertionSuccess();
    return testing::AssertionFailure() << first.log << second.log;
  }

  /// The server is a miss for this cause, is then left alone, and no secret reaches the log.
  void expect_one_fault(const std::string& url, const std::string& cause) {
    CacheClient client(new_host(url));
    for (int number : {1, 2, 3}) EXPECT_EQ(client.get(number), Origin::compiled);
    EXPECT_EQ(client.counters().remote_faults, 1U);
    EXPECT_THAT(client.warnings, testing::ElementsAre(testing::HasSubstr(cause)));
    EXPECT_THAT(client.log, testing::Not(testing::HasSubstr("hunter2")));
    EXPECT_EQ(client.get(1), Origin::disk);
  }

 private:
  ScratchDir disks_;
};

}  // namespace cukiln::test
