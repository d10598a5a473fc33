#include "runtime/timing/cupti_records.hpp"

#include <cstring>
#include <cukiln/detail/text.hpp>

namespace cukiln::timing {
namespace {

template <class Record>
Record leading_fields(const void* record) {
  Record fields;
  std::memcpy(&fields, record, sizeof fields);
  return fields;
}

}  // namespace

std::optional<Activity> read_record(const void* record) {
  switch (const auto kind = leading_fields<RecordKind>(record)) {
    case RecordKind::kernel:
    case RecordKind::serialised_kernel: {
      const auto kernel = leading_fields<KernelRecord>(record);
      return Activity{kernel.name != nullptr ? kernel.name : "kernel", kernel.start, kernel.end,
                      kernel.device};
    }
    case RecordKind::copy:
    case RecordKind::peer_copy:
    case RecordKind::fill: {
      const auto memory = leading_fields<MemoryRecord>(record);
      return Activity{
          detail::concat(kind == RecordKind::fill ? "fill of " : "copy of ", memory.bytes, " bytes"),
          memory.start, memory.end, memory.device};
    }
  }
  return std::nullopt;
}

}  // namespace cukiln::timing
