// The host's share of a case, done on other threads while the GPU times earlier cases.
#pragma once

#include <cukiln/testing/operation_case.hpp>
#include <deque>
#include <future>
#include <span>

#include "tools/bench/cases.hpp"
#include "tools/bench/periods.hpp"

namespace cukiln::bench {

struct Inputs {
  Periods periods;
  /// Kept only where a check or the CPU reference needs it.
  std::optional<testing::HostCase> host;
  /// With --refcheck, unless a back end is the reference.
  std::optional<testing::HostCase> expected;
};

/// The back end that --refcheck trusts; null for the CPU reference.
const Backend* reference_backend(const Case& of);

/// The bytes of a case's tensors and of its saved state. A double, since a mistyped size may overflow.
double footprint_bytes(const Case& of);

/// The kernels that one contender launches. Needs no GPU. Throws if the planner refuses it.
std::vector<Specialization> kernels_of(Runtime& runtime, const Case& of, const Contender& contender,
                                       const DeviceInfo& device);

/// Hands out the inputs of cases in order, and starts their compiles. It works a few cases ahead.
class InputQueue {
 public:
  InputQueue(Runtime& runtime, const DeviceInfo& device, std::span<const Case> cases);

  /// Throws why the next case cannot run.
  std::unique_ptr<Inputs> next();

 private:
  struct Pending {
    std::future<std::unique_ptr<Inputs>> inputs;
    double bytes;
  };

  void work_ahead();

  Runtime* runtime_;
  const DeviceInfo* device_;
  std::span<const Case> waiting_;
  std::deque<Pending> pending_;
};

}  // namespace cukiln::bench
