#include "runtime/job_count.hpp"

#include <gtest/gtest.h>

#include "testing/rigs/scratch.hpp"

namespace cukiln::test {
namespace {

class JobCount : public ::testing::Test {
 protected:
  int jobs(const std::string& membership) const { return jobs_within_cgroup(128, membership, mount.path()); }
  ScratchDir mount;
};

TEST_F(JobCount, IsTheCoresWithoutALimit) {
  mount.write("cpu.max", "max 100000\n");
  mount.write("memory.max", "max\n");
  EXPECT_EQ(jobs("0::/\n"), 128);
  EXPECT_EQ(jobs(""), 128);
}

TEST_F(JobCount, FollowsTheTightestLimitOfAnyAncestor) {
  mount.write("pod/job/cpu.max", "800000 100000\n");
  EXPECT_EQ(jobs("0::/pod/job\n"), 8);
  mount.write("pod/cpu.max", "450000 100000\n");
  EXPECT_EQ(jobs("0::/pod/job\n"), 5);
  mount.write("memory.max", "1073741824\n");
  EXPECT_EQ(jobs("0::/pod/job\n"), 2);
  mount.write("memory.max", "1000\n");
  EXPECT_EQ(jobs("0::/pod/job\n"), 1);
}

TEST_F(JobCount, ReadsVersion1AsAContainerSeesIt) {
  const std::string membership = "5:memory:/docker/1f\n3:cpu,cpuacct:/docker/1f\n1:name=systemd:/docker/1f\n";
  mount.write("cpu,cpuacct/cpu.cfs_quota_us", "600000\n");
  mount.write("cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  mount.write("memory/memory.limit_in_bytes", "9223372036854771712\n");
  EXPECT_EQ(jobs(membership), 6);
  mount.write("memory/memory.limit_in_bytes", "2147483648\n");
  EXPECT_EQ(jobs(membership), 4);
}

}  // namespace
}  // namespace cukiln::test
