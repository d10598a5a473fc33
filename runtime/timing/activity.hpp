// What ran on the GPU, and which timed call it belongs to. Nothing here needs CUPTI or a GPU.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace cukiln::timing {

/// One kernel, copy or fill. Times are in CUPTI's clock.
struct Activity {
  /// A kernel's mangled name, or such as "copy of 4096 bytes".
  std::string name;
  std::uint64_t start = 0;
  std::uint64_t end = 0;
  std::uint32_t device = 0;
};

struct TracedCall {
  /// When the first and the last of its probes started.
  std::uint64_t opened = 0;
  std::uint64_t closed = 0;
  /// In order of their start.
  std::vector<Activity> work;

  /// From the first start to the last end: overlap counts once, and gaps count.
  std::uint64_t span() const;
};

/// A timed call is preceded by two probe kernels and followed by one, and the GPU is idle after the first and
/// before the last. Its work is whatever else starts between those two, whichever API, stream or thread
/// launched it. Returns nothing if a record is missing or incomplete.
std::optional<std::vector<TracedCall>> split_into_calls(std::vector<Activity> records, std::size_t calls);

/// Nanoseconds in one unit of CUPTI's clock, given one interval in both. Another profiler in the process may
/// have set that clock to count processor cycles, as PyTorch's does.
double nanoseconds_per_unit(std::uint64_t units, std::uint64_t nanoseconds);

}  // namespace cukiln::timing
