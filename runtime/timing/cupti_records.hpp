// The leading fields of CUPTI's activity records. Later versions of a record only add fields at its end, so
// one layout reads CUPTI 12 and 13, whichever toolkit cuKiln was built with. A test holds them to the
// headers.
#pragma once

#include <cstdint>
#include <optional>

#include "runtime/timing/activity.hpp"

namespace cukiln::timing {

enum class RecordKind : std::uint32_t {
  copy = 1,
  fill = 2,
  serialised_kernel = 3,
  kernel = 10,
  peer_copy = 22,
};

/// CUpti_ActivityKernel9 and later.
struct KernelRecord {
  RecordKind kind;
  std::uint32_t configuration[3];
  std::uint64_t start, end, completed;
  std::uint32_t device;
  std::uint32_t launch[13];
  std::int64_t grid_id;
  const char* name;
};

/// CUpti_ActivityMemcpy5, CUpti_ActivityMemcpyPtoP4, CUpti_ActivityMemset4 and later.
struct MemoryRecord {
  RecordKind kind;
  std::uint32_t direction_or_value;
  std::uint64_t bytes, start, end;
  std::uint32_t device;
};

/// Nothing for a record of another kind.
std::optional<Activity> read_record(const void* record);

}  // namespace cukiln::timing
