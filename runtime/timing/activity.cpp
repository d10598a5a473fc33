#include "runtime/timing/activity.hpp"

#include <algorithm>
#include <cmath>

namespace cukiln::timing {
namespace {

bool is_probe(const Activity& activity) {
  return activity.name.find("cukiln_timer_probe") != std::string::npos;
}

}  // namespace

std::uint64_t TracedCall::span() const {
  if (work.empty()) return 0;
  return std::ranges::max_element(work, {}, &Activity::end)->end - work.front().start;
}

std::optional<std::vector<TracedCall>> split_into_calls(std::vector<Activity> records, std::size_t calls) {
  constexpr std::size_t kProbesPerCall = 3;
  const auto probe = std::ranges::find_if(records, is_probe);
  if (probe == records.end()) return std::nullopt;
  std::erase_if(records,
                [device = probe->device](const Activity& record) { return record.device != device; });
  std::ranges::stable_sort(records, {}, &Activity::start);

  std::vector<TracedCall> traced;
  std::size_t probes = 0;
  for (Activity& record : records) {
    // CUPTI leaves the times of a record that it could not complete at zero.
    if (record.start == 0 || record.end < record.start) return std::nullopt;
    const bool is_inside = probes % kProbesPerCall != 0;
    if (is_probe(record)) {
      if (!is_inside) traced.push_back({.opened = record.start});
      traced.back().closed = record.start;
      ++probes;
    } else if (is_inside) {
      traced.back().work.push_back(std::move(record));
    }
  }
  if (probes != calls * kProbesPerCall) return std::nullopt;
  return traced;
}

double nanoseconds_per_unit(std::uint64_t units, std::uint64_t nanoseconds) {
  if (units == 0) return 1;
  const double ratio = static_cast<double>(nanoseconds) / static_cast<double>(units);
  // Each end of the interval is uncertain by a few microseconds.
  const double uncertainty = 0.01 + 10'000 / static_cast<double>(units);
  return std::fabs(ratio - 1) <= uncertainty ? 1 : ratio;
}

}  // namespace cukiln::timing
