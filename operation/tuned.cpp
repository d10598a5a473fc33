#include <cukiln/operation/tuned.hpp>
#include <cukiln/runtime.hpp>

namespace cukiln::kit {

Settings tuning_shape(const Operation& operation, const Values& values) {
  Settings shape;
  for (const FieldInfo* info : operation.fields()) {
    if (info->per_call || info->role == FieldRole::tunable || !values.has(info->index)) continue;
    const std::int64_t bits = values.bits(info->index);
    if (info->default_bits != bits) shape.emplace_back(info->name, info->text(bits));
  }
  return shape;
}

std::int64_t tuning_count(const Operation& operation, const Values& values) {
  const FieldInfo* count = operation.leading_count();
  if (count == nullptr) return 1;
  // Where the count is only a capacity, an option such as expected_m says how much of it is in use.
  constexpr std::string_view kPrefix = "expected_";
  for (const FieldInfo* info : operation.fields()) {
    const std::string_view name = info->name;
    if (values.has(info->index) && name.starts_with(kPrefix) && name.substr(kPrefix.size()) == count->name) {
      return std::min(values.bits(info->index), values.bits(count->index));
    }
  }
  return values.bits(count->index);
}

Values configured(const Operation& operation, Values values, const Settings& configuration) {
  for (const auto& [name, text] : configuration) {
    const FieldInfo& info = operation.field(name);
    require(info.role == FieldRole::tunable, operation.name(), ": ", name, " is not a tunable");
    values.set_bits(info.index, info.parse(text));
    operation.check_field(info, values);
  }
  return values;
}

std::vector<TunedPlan> tuned_plans(Runtime& runtime, const Plan& untuned) {
  const Operation& operation = untuned.operation();
  const Values& values = untuned.values();
  const Tuning& tuning = Tuning::of(runtime);
  for (const FieldInfo* info : operation.fields()) {
    if (info->role == FieldRole::tunable && values.has(info->index)) return {};
  }
  std::vector<TunedPlan> plans;
  for (const TuningRecord* record : tuning.records_of(operation.name(), tuning_shape(operation, values))) {
    // A GPU of 12.0 has been tuned as sm_120 and as sm_120a.
    const std::string arch = untuned.target().name();
    if ((record->arch != arch && record->arch + "a" != arch) || record->configuration.empty()) continue;
    try {
      // Under the untuned entry, so that a recorded manifest still reaches every count.
      plans.push_back(
          {record, std::make_unique<Plan>(operation, configured(operation, values, record->configuration),
                                          untuned.target(), runtime.options().portable.value_or(false),
                                          operation.manifest_entry(values))});
    } catch (const Error& error) {
      Tuning::report_stale(runtime, *record, error.what());
    }
  }
  return plans;
}

}  // namespace cukiln::kit
