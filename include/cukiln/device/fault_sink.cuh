// Where a kernel reports bad values in device memory. Plain C++, which host and device both include.
#pragma once

namespace cukiln {

/// The numbers are stable. The first two are also bits of a mixture-of-experts `status`.
enum class FaultCause : int {
  bad_index = 1,
  over_capacity = 2,
  bad_offsets = 8,
  bad_page = 9,
  bad_slot = 10,
  bad_group = 11,
  bad_size = 12,
  rounded = 13,
  workspace_shared = 14,
};

/// Either what `Launches::faults` gives, or the caller's own i32 status and a tag of 0.
struct FaultSink {
  void* words;
  unsigned long tag;
};

}  // namespace cukiln
