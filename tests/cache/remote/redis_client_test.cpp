// Reaching the server: passwords, TLS, and every way that it can fail to answer.
#include "cache/remote/redis_client.hpp"

#include "tests/cache/remote/fleet_fixture.hpp"

namespace cukiln::cache {
using namespace test;
using namespace std::chrono_literals;

class FleetServer : public FleetFixture {};

TEST_F(FleetServer, PasswordsUsersAndDatabases) {
  RedisServer server({"--requirepass", "hunter2/@", "--user", "ci", "on", ">hunter2ci", "~cukiln:*", "+get",
                      "+set", "+del", "+select"});
  std::string place = server.port.address() + "?timeout=30";
  EXPECT_TRUE(shares_kernels("redis://:hunter2%2F%40@" + place));
  std::string in_database = "redis://ci:hunter2ci@" + server.port.address() + "/3?timeout=30";
  EXPECT_EQ(CacheClient(new_host(in_database)).get(1), Origin::compiled);
  EXPECT_TRUE(shares_kernels(in_database));
  expect_one_fault("redis://" + place, "needs a password");
  expect_one_fault("redis://:hunter2x@" + place, "password is wrong");
}

TEST_F(FleetServer, FollowsTheRedirectionsOfACluster) {
  constexpr int slots = 16384;
  std::deque<LoopbackPort> buses(3);
  std::deque<RedisServer> nodes;
  for (const LoopbackPort& bus : buses) {
    RedisServer& node = nodes.emplace_back(
        std::vector<std::string>{"--cluster-enabled", "yes", "--cluster-port", bus.number});
    const std::size_t number = nodes.size();
    node.call({"CLUSTER", "SET-CONFIG-EPOCH", std::to_string(number)});
    node.call({"CLUSTER", "ADDSLOTSRANGE", std::to_string((number - 1) * slots / 3),
               std::to_string(number * slots / 3 - 1)});
    nodes.front().call({"CLUSTER", "MEET", "127.0.0.1", node.port.number, bus.number});
  }
  for (const RedisServer& node : nodes)
    ASSERT_TRUE(eventually([&] { return node.call({"CLUSTER", "INFO"})->starts_with("cluster_state:ok"); }));

  CacheClient first(new_host(nodes[0].url()));
  CacheClient second(new_host(nodes[1].url()));
  for (int number = 0; number < 24; ++number) {
    EXPECT_EQ(first.get(number), Origin::compiled);
    EXPECT_EQ(second.get(number), Origin::remote);
  }
  EXPECT_EQ(first.log + second.log, "");
  for (const RedisServer& node : nodes) EXPECT_NE(node.call({"DBSIZE"}), "0");

  // While the slot of "b" moves from the first node to the last, a new key belongs to the last.
  const std::string slot = *nodes[0].call({"CLUSTER", "KEYSLOT", "b"});
  nodes[2].call({"CLUSTER", "SETSLOT", slot, "IMPORTING", *nodes[0].call({"CLUSTER", "MYID"})});
  nodes[0].call({"CLUSTER", "SETSLOT", slot, "MIGRATING", *nodes[2].call({"CLUSTER", "MYID"})});
  nodes[1].call({"SET", "b", "moved"});
  EXPECT_EQ(nodes[1].call({"GET", "b"}), "moved");
  EXPECT_EQ(nodes[2].call({"CLUSTER", "COUNTKEYSINSLOT", slot}), "1");
}

TEST_F(FleetServer, AbsentIsAMiss) {
  LoopbackPort closed;
  expect_one_fault("redis://:hunter2@" + closed.address() + "?timeout=30", "Connection refused");
}

TEST_F(FleetServer, StoppedIsAMiss) {
  RedisServer server;
  server.process.signal(SIGSTOP);
  expect_one_fault(server.url("timeout=0.1"), "did not answer in time");
}

TEST_F(FleetServer, FullIsAMiss) {
  expect_one_fault(RedisServer({"--maxmemory", "1"}).url(), "out of memory");
}

TEST_F(FleetServer, DyingDuringACompileCostsOnlyTheUpload) {
  RedisServer server;
  CacheClient host(new_host(server.url()));
  EXPECT_EQ(host.get(1, [&] { server.process.kill(); }), Origin::compiled);
  EXPECT_EQ(host.counters().remote_faults, 1U);
}

TEST_F(FleetServer, TricklingCannotStretchTheTimeLimit) {
  ScriptedServer server("$100000\r\n" + std::string(100'000, 'x'), 10ms);
  expect_one_fault("redis://" + server.port.address() + "?timeout=0.2", "did not answer in time");
}

TEST_F(FleetServer, TalkingNonsenseIsAMiss) {
  std::pair<const char*, const char*> cases[] = {
      {"", "closed the connection"},           {"HTTP/1.1 400 Bad Request\r\n\r\n", "not what a Redis"},
      {"*2147483647\r\n", "not what a Redis"}, {"$99999999999999999999\r\n", "not what a Redis"},
      {"+OK\r\n", "wrong signature"},          {"-ERR unknown command 'AUTH' 'hunter2'\r\n", "refused AUTH"}};
  for (auto [reply, cause] : cases) {
    ScriptedServer server(reply);
    CacheClient host(new_host("redis://:hunter2@" + server.port.address() + "?timeout=30"));
    EXPECT_EQ(host.get(1), Origin::compiled);
    EXPECT_THAT(host.warnings, testing::ElementsAre(testing::HasSubstr(cause))) << reply;
    EXPECT_THAT(host.log, testing::Not(testing::HasSubstr("hunter2")));
  }
}

TEST_F(FleetServer, ConnectionsAreReusedReopenedAndNotSharedWithAChild) {
  RedisServer server;
  RedisClient client(RemoteAddress::parse(server.url()));
  std::string connection = client.call({"CLIENT", "ID"}).value();
  EXPECT_TRUE(Child([&] { return client.call({"CLIENT", "ID"}) != connection; }).succeeded());
  EXPECT_EQ(client.call({"CLIENT", "ID"}), connection);
  server.call({"CLIENT", "KILL", "ID", connection});
  EXPECT_EQ(client.call({"PING"}), "PONG");
}

class FleetTls : public FleetFixture {
 protected:
  /// A self-signed certificate with its key in one file, for one subject name.
  std::string certificate(const std::string& file, const std::string& subject_name) {
    std::string path = dir / file;
    EXPECT_TRUE(Child([&] {
                  return std::freopen("/dev/null", "w", stderr) != nullptr &&
                         become({"openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                                 "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=" + file, "-addext",
                                 "subjectAltName=" + subject_name, "-keyout", path, "-out", path});
                }).succeeded());
    return path;
  }

  RedisServer serve(const std::string& own, const char* client_certificates = "no") {
    return RedisServer({"--tls-port", port.number, "--tls-cert-file", own, "--tls-key-file", own,
                        "--tls-ca-cert-file", own, "--tls-auth-clients", client_certificates, "--requirepass",
                        "hunter2"});
  }

  std::string url(const std::string& options) const {
    return "rediss://:hunter2@" + port.address() + "?timeout=30&" + options;
  }

  ScratchDir dir;
  LoopbackPort port;
};

TEST_F(FleetTls, CarriesSmallAndLargeEntries) {
  std::string own = certificate("server.pem", "IP:127.0.0.1");
  RedisServer server = serve(own);
  EXPECT_TRUE(shares_kernels(url("cacert=" + own)));

  ScopedEnv system_authorities("SSL_CERT_FILE", own);
  Entry large = sample_entry(2, 3'000'000);
  Cache(new_host(url(""))).find_or_compile(large.key, [&] { return large; });
  EXPECT_TRUE(same_entry(Cache(new_host(url(""))).find(large.key).value().entry, large));
}

TEST_F(FleetTls, AServerThatCannotProveItsNameIsAMiss) {
  std::string own = certificate("server.pem", "DNS:elsewhere.invalid");
  RedisServer server = serve(own);
  expect_one_fault(url("cacert=" + own), "mismatch");
  expect_one_fault(url(""), "self-signed");
  expect_one_fault(url("cacert=" + dir / "absent.pem"), "cannot read the cacert file");
}

TEST_F(FleetTls, ClientCertificates) {
  std::string own = certificate("server.pem", "IP:127.0.0.1");
  RedisServer server = serve(own, "yes");
  expect_one_fault(url("cacert=" + own), "fleet server");
  EXPECT_TRUE(shares_kernels(url("cacert=" + own + "&cert=" + own + "&key=" + own)));
}

}  // namespace cukiln::cache
