#include "runtime/compiler/worker_pool.hpp"

#include "testing/rigs/processes.hpp"
#include "tests/runtime/support/runtime_test.hpp"

namespace cukiln::test {
namespace {

/// The workers that `parent` started and that have not ended.
std::vector<pid_t> workers_of(pid_t parent = ::getpid()) {
  std::vector<pid_t> workers;
  for (const auto& process : std::filesystem::directory_iterator("/proc")) {
    pid_t id = 0;
    std::string name;
    char state = 0;
    pid_t its_parent = 0;
    std::istringstream(read_file(process.path() / "stat")) >> id >> name >> state >> its_parent;
    if (its_parent == parent && name == "(cukiln-worker)" && state != 'Z') workers.push_back(id);
  }
  return workers;
}

using Workers = RuntimeTest;

TEST_F(Workers, StartOnDemandAndAreReused) {
  EXPECT_TRUE(workers_of().empty());
  runtime.compile(add_kernel(1), hopper());
  const std::vector<pid_t> first = workers_of();
  EXPECT_EQ(first.size(), 1U);
  runtime.compile(add_kernel(2), hopper());
  EXPECT_EQ(workers_of(), first);
}

TEST_F(Workers, AreNoMoreThanTheJobs) {
  std::vector<std::future<BinaryPtr>> results(6);
  int amount = 0;
  for (auto& result : results)
    result = std::async(std::launch::async,
                        [&, n = ++amount] { return runtime.compile(add_kernel(n), hopper()); });
  for (auto& result : results) result.get();
  EXPECT_LE(workers_of().size(), 2U);
}

TEST_F(Workers, ExitWhenIdle) {
  compiler::WorkerPool pool({compiler::find_nvrtc(""), compiler::find_worker(), std::chrono::minutes(1),
                             std::chrono::milliseconds(20)});
  for (int round = 0; round < 2; ++round) {
    EXPECT_GE(pool.run({}).version, compiler::oldest_nvrtc);
    EXPECT_TRUE(eventually([] { return workers_of().empty(); }));
  }
}

TEST_F(Workers, OneKilledInACompileGivesAnErrorAndIsReplaced) {
  const auto future = runtime.compile_async(endless_kernel(), hopper());
  ASSERT_TRUE(eventually([] { return !workers_of().empty(); }));
  ::kill(workers_of().at(0), SIGKILL);
  EXPECT_TRUE(fails_with([&] { future.get(); }, ErrorCode::worker_failed, {"signal 9", "add<0>"}));
  EXPECT_EQ(runtime.compile(add_kernel(1), hopper())->origin, Origin::compiled);
}

TEST_F(Workers, OneKilledWhileIdleIsReplacedUnnoticed) {
  runtime.compile(add_kernel(1), hopper());
  const pid_t worker = workers_of().at(0);
  ::kill(worker, SIGKILL);
  siginfo_t ended{};
  ASSERT_EQ(::waitid(P_PID, worker, &ended, WEXITED | WNOWAIT), 0);
  EXPECT_EQ(runtime.compile(add_kernel(2), hopper())->origin, Origin::compiled);
}

TEST_F(Workers, OnePastTheTimeLimitIsEndedAndTheKeyMayBeTriedAgain) {
  Runtime impatient(with({.compile_timeout = std::chrono::milliseconds(100)}));
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_TRUE(fails_with([&] { impatient.compile(endless_kernel(), hopper()); }, ErrorCode::timeout,
                           {"100 ms", "CUKILN_COMPILE_TIMEOUT"}));
  }
  EXPECT_EQ(impatient.counters().compile_failures, 2U);
  EXPECT_TRUE(workers_of().empty());
}

TEST_F(Workers, EndWithTheirHostEvenInACompile) {
  Shared<std::atomic<pid_t>> host_id;
  Child host([&] {
    *host_id = ::getpid();
    return runtime.compile(endless_kernel(), hopper()) != nullptr;
  });
  ASSERT_TRUE(eventually([&] { return *host_id != 0 && !workers_of(*host_id).empty(); }));
  const std::string program = "/proc/" + std::to_string(workers_of(*host_id).at(0)) + "/cmdline";
  host.kill();
  EXPECT_TRUE(eventually([&] { return read_file(program).empty(); }));
}

TEST_F(Workers, KeepNvrtcOutOfTheHostUnlessItAsks) {
  const auto has_nvrtc = [] { return read_file("/proc/self/maps").find("libnvrtc") != std::string::npos; };
  Child host([&] {
    const std::string cubin = runtime.compile(add_kernel(1), hopper())->cubin;
    if (has_nvrtc()) return false;
    Runtime inside(with({.cache_dir = "", .compiler = CompilerMode::in_process}));
    return inside.compile(add_kernel(1), hopper())->cubin == cubin && has_nvrtc();
  });
  EXPECT_TRUE(host.succeeded());
}

}  // namespace
}  // namespace cukiln::test
