#include "tools/bench/tune_case.hpp"

#include <unistd.h>

#include <algorithm>
#include <cukiln/operation/tuned.hpp>
#include <map>

#include "tools/bench/case_tensors.hpp"

namespace cukiln::bench {
namespace {

using kit::FieldInfo;

constexpr int kMaxPasses = 3;

std::vector<const FieldInfo*> tunables_of(const Case& of) {
  std::vector<const FieldInfo*> tunables = of.operation->fields();
  std::erase_if(tunables, [](const FieldInfo* info) { return info->role != kit::FieldRole::tunable; });
  return tunables;
}

class Search {
 public:
  explicit Search(const TuneRound& round) : round_(&round) {}

  /// Against the default and the best so far. Says whether another is now best.
  bool try_out(const std::vector<Settings>& others) {
    std::vector<Settings> configurations(1);
    const auto add = [&](Settings configuration) {
      std::ranges::sort(configuration);
      if (std::ranges::count(configurations, configuration) == 0)
        configurations.push_back(std::move(configuration));
    };
    add(best_);
    std::ranges::for_each(others, add);
    const TuneReport report = (*round_)(configurations);
    for (const Trial& trial : report.trials) {
      const auto known = find(trial.configuration);
      (known == trials_.end() ? trials_.emplace_back() : *known) = trial;
    }
    return std::exchange(best_, configurations[report.best]) != configurations[report.best];
  }

  /// The best so far, with each value of one tunable.
  std::vector<Settings> along(const FieldInfo& tunable) const {
    std::vector<Settings> configurations;
    for (const std::int64_t bits : tunable.allowed) {
      Settings& configuration = configurations.emplace_back(best_);
      take_setting(configuration, tunable.name);
      configuration.emplace_back(tunable.name, tunable.text(bits));
    }
    return configurations;
  }

  TuneReport report() { return {trials_, static_cast<std::size_t>(find(best_) - trials_.begin())}; }

 private:
  std::vector<Trial>::iterator find(const Settings& configuration) {
    return std::ranges::find(trials_, configuration, &Trial::configuration);
  }

  const TuneRound* round_;
  Settings best_;
  std::vector<Trial> trials_;
};

TuneReport tune_round(Runtime& runtime, Timer& timer, const Case& of, Inputs& inputs,
                      const std::vector<Settings>& configurations) {
  std::vector<Candidate> candidates;
  std::size_t workspace_bytes = 0;
  for (const Settings& configuration : configurations) {
    Candidate& candidate = candidates.emplace_back(
        Candidate{.configuration = configuration, .is_default = configuration.empty()});
    try {
      const kit::Values values = of.values_for({.configuration = configuration});
      workspace_bytes =
          std::max(workspace_bytes, kit::workspace_bytes(runtime, nullptr, *of.operation, values));
      candidate.kernels = kernels_of(runtime, of, {.configuration = configuration}, device_of());
    } catch (const Error& refusal) {
      candidate.check = [refusal]() -> std::string { throw Error(refusal); };
    }
  }
  CaseTensors tensors(runtime, of, inputs, workspace_bytes);
  for (Candidate& candidate : candidates) {
    if (candidate.check) continue;
    const Implementation implementation = tensors.implement({.configuration = candidate.configuration});
    candidate.workload = {implementation.run, tensors.state()};
    candidate.check = [&tensors, implementation] {
      const testing::Comparison comparison = tensors.try_out(implementation);
      return comparison ? "" : comparison.message;
    };
  }
  return tune(runtime, timer, candidates, of.options.timer);
}

}  // namespace

TuneReport search_configurations(const Case& of, const TuneRound& round) {
  std::vector<Settings> named;
  for (const Contender& contender : of.contenders) {
    if (!contender.configuration.empty()) named.push_back(contender.configuration);
  }
  double combinations = 1;
  for (const FieldInfo* tunable : tunables_of(of))
    combinations *= static_cast<double>(tunable->allowed.size());

  Search search(round);
  if (!named.empty() || combinations <= static_cast<double>(of.options.max_candidates)) {
    search.try_out(named.empty() ? all_configurations(*of.operation) : named);
    return search.report();
  }
  bool gained = true;
  for (int pass = 0; pass < kMaxPasses && std::exchange(gained, false); ++pass) {
    for (const FieldInfo* tunable : tunables_of(of)) gained |= search.try_out(search.along(*tunable));
  }
  return search.report();
}

TunedCase tune_case(Runtime& runtime, Timer& timer, const Case& of, Inputs& inputs) {
  TunedCase tuned{search_configurations(of, [&](const std::vector<Settings>& configurations) {
    return tune_round(runtime, timer, of, inputs, configurations);
  })};
  const Trial& best = tuned.report.trials[tuned.report.best];
  tuned.record = {.operation = of.operation->name(),
                  .gpu = device_of().name,
                  .arch = device_of().target.name(),
                  .shape = kit::tuning_shape(*of.operation, of.values),
                  .max_count = count_class(kit::tuning_count(*of.operation, of.values)),
                  .configuration = best.configuration,
                  .median_us = best.timing.median_us};
  if (!of.options.autotune_cache.empty()) Tuning::store(of.options.autotune_cache, tuned.record);
  return tuned;
}

void use_tuned(Case& of, const Settings& configuration) {
  for (Contender& contender : of.contenders) {
    if (contender.is_shipped()) contender.tuned = configuration;
  }
}

void apply_tuning(std::vector<Case>& cases, const std::string& default_file, const DeviceInfo& device) {
  std::map<std::string, Tuning> files{{"", {}}};
  for (Case& one : cases) {
    if (one.operation == nullptr) continue;
    const std::string& path = one.options.autotune_cache.empty() ? default_file : one.options.autotune_cache;
    if (!files.contains(path)) {
      files[path] = one.options.autotune && ::access(path.c_str(), F_OK) != 0 ? Tuning() : Tuning::read(path);
    }
    const kit::Operation& operation = *one.operation;
    const TuningRecord* record = files[path].find(operation.name(), kit::tuning_shape(operation, one.values),
                                                  kit::tuning_count(operation, one.values), device);
    if (record == nullptr || one.options.autotune) continue;
    try {
      const kit::Plan plan(operation, kit::configured(operation, one.values, record->configuration),
                           device.target, false);
      use_tuned(one, record->configuration);
    } catch (const Error& error) {
      one.warnings.push_back(
          detail::concat("the result in ", path, " is stale and is not used: ", error.what()));
    }
  }
}

}  // namespace cukiln::bench
