#include "cache/remote/address.hpp"

#include <gtest/gtest.h>

#include <cukiln/error.hpp>

namespace cukiln::cache {
using namespace std::chrono_literals;

TEST(RemoteAddress, AHostAloneIsEnough) {
  RemoteAddress address = RemoteAddress::parse("redis://localhost");
  EXPECT_EQ(address.name(), "localhost:6379");
  EXPECT_FALSE(address.tls);
  EXPECT_EQ(address.password, "");
}

TEST(RemoteAddress, EveryPart) {
  RemoteAddress address =
      RemoteAddress::parse("rediss://ci:p@s:s/%25%3f@[::1]:6380/3?cacert=/my%20ca.pem&timeout=0.25\n");
  EXPECT_TRUE(address.tls);
  EXPECT_EQ(address.user, "ci");
  EXPECT_EQ(address.password, "p@s:s/%?");
  EXPECT_EQ(address.name(), "[::1]:6380");
  EXPECT_EQ(address.database, 3U);
  EXPECT_EQ(address.ca_file, "/my ca.pem");
  EXPECT_EQ(address.timeout, 250ms);
}

TEST(RemoteAddress, APasswordAloneInEitherSpelling) {
  for (const char* url : {"redis://:secret@localhost", "redis://secret@localhost/"}) {
    EXPECT_EQ(RemoteAddress::parse(url).user, "");
    EXPECT_EQ(RemoteAddress::parse(url).password, "secret");
  }
}

TEST(RemoteAddress, AMalformedOneIsNamedButNeverQuoted) {
  std::pair<const char*, const char*> cases[] = {
      {"http://:hunter2@localhost", "scheme"},
      {"redis://:hunter2@", "host"},
      {"redis://[hunter2", "host"},
      {"redis://user:hunter2", "port"},
      {"redis://:hunter2@localhost:65536", "port"},
      {"redis://localhost/hunter2", "database"},
      {"redis://localhost?password=hunter2", "option other than"},
      {"redis://localhost?timeout=hunter2", "seconds"},
      {"redis://localhost?cacert=hunter2", "does not ask for TLS"}};
  for (auto [url, cause] : cases) {
    try {
      RemoteAddress::parse(url);
      ADD_FAILURE() << url;
    } catch (const Error& error) {
      std::string message = error.what();
      EXPECT_LT(message.find(cause), message.find("; expected")) << message;
      EXPECT_EQ(message.find("hunter2"), std::string::npos) << message;
    }
  }
}

}  // namespace cukiln::cache
