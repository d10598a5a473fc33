// Reporting bad values in device memory. The host raises them at the stream's next call.
#pragma once

#include <cukiln/device/basics.cuh>
#include <cukiln/device/fault_sink.cuh>

namespace cukiln {

/// Plain stores, since a bus may have no atomics on host memory. The first fault stays.
CUKILN_DEVICE void report(const FaultSink& sink, FaultCause cause) {
  constexpr int kCallShift = 16;
  volatile u64* const words = static_cast<u64*>(sink.words);
  if (words[0] != 0 || words[1] == sink.tag >> kCallShift) return;
  words[0] = sink.tag | u32(cause);
  __threadfence_system();
  *reinterpret_cast<volatile u64*>(words[2]) = 1;
}

/// Whether a run from `begin` to `end` lies outside 0 to `limit`, or backwards. A negative end is padding.
template <class Integer>
CUKILN_DEVICE bool are_bad_offsets(Integer begin, Integer end, Integer limit) {
  return end >= 0 && (end > limit || end < begin || (begin < 0 && end > 0));
}

}  // namespace cukiln
