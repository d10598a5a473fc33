// Tuning for described operations.
#pragma once

#include <cukiln/tuning.hpp>

#include "tools/bench/inputs.hpp"

namespace cukiln::bench {

/// Times some configurations side by side. The first is the empty one, which leaves the choice to the
/// planner.
using TuneRound = std::function<TuneReport(const std::vector<Settings>& configurations)>;

/// Tries the configurations that the case's back ends name, or else every combination of the tunables. Where
/// those are more than the case allows, it varies one tunable at a time until none gains. The report has
/// each configuration's latest trial.
TuneReport search_configurations(const Case& of, const TuneRound& round);

struct TunedCase {
  TuneReport report;
  TuningRecord record;
};

/// On the current GPU. Stores the result in the case's --autotune_cache, if it has one.
TunedCase tune_case(Runtime& runtime, Timer& timer, const Case& of, Inputs& inputs);

/// Gives a configuration to the shipped back ends that have chosen none.
void use_tuned(Case& of, const Settings& configuration);

/// The same from each case's --autotune_cache, or else `default_file`. Throws if a file cannot be read,
/// unless the case is about to make it.
void apply_tuning(std::vector<Case>& cases, const std::string& default_file, const DeviceInfo& device);

}  // namespace cukiln::bench
