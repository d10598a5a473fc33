// Faults in device memory, such as an index out of range, which only a running kernel can see.
#pragma once

#include <cukiln/device.hpp>
#include <string>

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

struct Fault {
  std::string operation;
  FaultCause cause;
  /// Where the call was made, or captured.
  Stream stream;
  bool is_from_replay;
  /// Names the operation and the cause, and says what was lost.
  std::string message;
};

namespace detail {

/// A kernel's argument: `FaultSink` in kernel_templates/device/fault_sink.cuh.
struct FaultWords {
  void* words;
  unsigned long tag;
};

}  // namespace detail
}  // namespace cukiln
