#pragma once

#include <string>

namespace cukiln {

/// How many compiles fit the CPU and memory limits of this process's cgroups (v1 or v2), at most `cpus`.
/// `membership` is the text of /proc/self/cgroup, and `mount` is /sys/fs/cgroup.
int jobs_within_cgroup(int cpus, const std::string& membership, const std::string& mount);

/// The same for this process and the CPUs that it may run on.
int default_job_count();

}  // namespace cukiln
