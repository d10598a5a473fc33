#include "runtime/job_count.hpp"

#include <llvm/ADT/StringRef.h>
#include <llvm/Support/Threading.h>

#include <algorithm>
#include <cstdint>

#include "support/files.hpp"

namespace cukiln {
namespace {

/// Twice the peak of a worker that compiles CUB, which leaves the host as much again.
constexpr std::int64_t bytes_per_job = std::int64_t{512} << 20;

/// The `index`th word of a control file as a number; 0 for "max", -1 or no file.
std::int64_t control_value(const std::string& folder, const char* file, std::size_t index = 0) {
  const std::vector<std::string> words = split_list(read_start(join_path(folder, file), 64), ' ');
  std::int64_t value = 0;
  if (index >= words.size() || llvm::StringRef(words[index]).trim().getAsInteger(10, value)) return 0;
  return std::max<std::int64_t>(value, 0);
}

}  // namespace

int jobs_within_cgroup(int cpus, const std::string& membership, const std::string& mount) {
  std::int64_t jobs = cpus;
  const auto limit_cpu = [&](std::int64_t quota, std::int64_t period) {
    if (quota > 0 && period > 0) jobs = std::min(jobs, (quota - 1) / period + 1);
  };
  const auto limit_memory = [&](std::int64_t bytes) {
    if (bytes > 0) jobs = std::min(jobs, bytes / bytes_per_job);
  };
  for (const std::string& line : split_list(membership, '\n')) {
    const auto [controllers, group] = llvm::StringRef(line).split(':').second.split(':');
    if (!controllers.empty() && controllers != "memory" && !controllers.contains("cpu")) continue;
    // Every ancestor's limit holds too, and in a container only the top of the mount exists.
    for (std::string path = group.str(); !path.empty(); path = parent_path(path)) {
      const std::string folder = join_path(mount, controllers.str()) + path;
      if (controllers.empty()) {
        limit_cpu(control_value(folder, "cpu.max"), control_value(folder, "cpu.max", 1));
        limit_memory(control_value(folder, "memory.max"));
      } else {
        limit_cpu(control_value(folder, "cpu.cfs_quota_us"), control_value(folder, "cpu.cfs_period_us"));
        limit_memory(control_value(folder, "memory.limit_in_bytes"));
      }
    }
  }
  return static_cast<int>(std::max<std::int64_t>(jobs, 1));
}

int default_job_count() {
  const int cpus = static_cast<int>(llvm::hardware_concurrency().compute_thread_count());
  return jobs_within_cgroup(cpus, read_start("/proc/self/cgroup", 16384), "/sys/fs/cgroup");
}

}  // namespace cukiln
