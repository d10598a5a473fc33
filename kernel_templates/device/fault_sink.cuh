// Where a kernel reports bad values in device memory. Plain C++, which host and device both include.
#pragma once

namespace cukiln {

/// Either what `Launches::faults` gives, or the caller's own i32 status and a tag of 0.
struct FaultSink {
  void* words;
  unsigned long tag;
};

}  // namespace cukiln
