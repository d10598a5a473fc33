// Faults in device memory, such as an index out of range, which only a running kernel can see.
#pragma once

#include <cukiln/device.hpp>
#include <cukiln/device/fault_sink.cuh>
#include <string>

namespace cukiln {

struct Fault {
  std::string operation;
  FaultCause cause;
  /// Where the call was made, or captured.
  Stream stream;
  bool is_from_replay;
  /// Names the operation and the cause, and says what was lost.
  std::string message;
};

}  // namespace cukiln
