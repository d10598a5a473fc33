// What the C and Python interfaces share: options and counters by name, and failures as one error.
#pragma once

#include <cukiln/counters.hpp>
#include <cukiln/deploy.hpp>
#include <cukiln/detail/text.hpp>
#include <cukiln/export.hpp>
#include <cukiln/runtime_options.hpp>
#include <utility>

namespace cukiln::detail {

/// An option is named like its variable, such as "cache_dir" for CUKILN_CACHE_DIR, and takes the same text.
CUKILN_API void set_option(RuntimeOptions& options, std::string_view name, const std::string& text);

inline constexpr std::pair<const char*, std::uint64_t Counters::*> kNamedCounters[] = {
    {"memory_hits", &Counters::memory_hits},
    {"bundle_hits", &Counters::bundle_hits},
    {"disk_hits", &Counters::disk_hits},
    {"remote_hits", &Counters::remote_hits},
    {"compiles", &Counters::compiles},
    {"loads", &Counters::loads},
    {"compile_failures", &Counters::compile_failures},
    {"frozen_misses", &Counters::frozen_misses},
    {"compile_ns", &Counters::compile_ns},
    {"wait_ns", &Counters::wait_ns},
    {"lock_timeouts", &Counters::lock_timeouts},
    {"misses_absent", &Counters::misses_absent},
    {"misses_damaged", &Counters::misses_damaged},
    {"misses_newer_format", &Counters::misses_newer_format},
    {"misses_unreadable", &Counters::misses_unreadable},
    {"evictions", &Counters::evictions},
    {"bundle_faults", &Counters::bundle_faults},
    {"disk_faults", &Counters::disk_faults},
    {"remote_faults", &Counters::remote_faults},
};
static_assert(std::size(kNamedCounters) * sizeof(std::uint64_t) == sizeof(Counters),
              "a counter lacks its name");

/// Lists every failure, under the code and log of the first.
inline void throw_if_any(const std::vector<Failure>& failures, std::string_view manifest) {
  if (failures.empty()) return;
  std::string message = concat("precompiling ", manifest, " failed for:");
  for (const Failure& failure : failures) message += concat("\n", failure.what, ": ", failure.error.what());
  throw Error(failures.front().error.code(), message, failures.front().error.log());
}

}  // namespace cukiln::detail
