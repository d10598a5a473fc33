// How results of `cukiln tune` apply to described operations.
#pragma once

#include <cukiln/operation.hpp>
#include <cukiln/tuning.hpp>

namespace cukiln::kit {

/// The fixed values that are not defaults, so that a result outlives the addition of an option.
CUKILN_API Settings tuning_shape(const Operation& operation, const Values& values);
/// The leading count, or 1.
CUKILN_API std::int64_t tuning_count(const Operation& operation, const Values& values);
/// `values` with these tunables. Throws invalid_argument for another name, or a value that is no candidate.
CUKILN_API Values configured(const Operation& operation, Values values, const Settings& configuration);

struct TunedPlan {
  const TuningRecord* record;
  std::unique_ptr<Plan> plan;
};

/// The runtime's tuned alternatives to a plan, for every GPU model of its target. None if the caller chose a
/// tunable.
std::vector<TunedPlan> tuned_plans(Runtime& runtime, const Plan& untuned);

}  // namespace cukiln::kit
