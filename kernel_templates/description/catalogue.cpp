#include <cukiln/detail/dispatch.hpp>
#include <cukiln/detail/tuned.hpp>
#include <cukiln/ops.hpp>

namespace cukiln::ops {
namespace {

class ShippedCatalogue final : public Catalogue {
 public:
  std::vector<std::string> operation_names() const override {
    std::vector<std::string> names;
    for (const detail::Operation* operation : detail::operations()) names.emplace_back(operation->name());
    return names;
  }

  std::vector<Setting> settings_of(std::string_view operation) const override {
    std::vector<Setting> settings;
    for (const detail::FieldInfo* info : detail::find_operation(operation).fields()) {
      settings.push_back({info->name, info->type == detail::FieldType::pair});
    }
    for (const char* name : detail::find_operation(operation).retired_settings())
      settings.push_back({name, false});
    return settings;
  }

  std::vector<Specialization> variants(Runtime& runtime, std::string_view name, const Settings& settings,
                                       Target target) const override {
    const detail::Operation& operation = detail::find_operation(name);
    const auto untuned = detail::make_plan(runtime, operation, operation.parse(settings), target);
    std::vector<Specialization> all = untuned->specializations();
    for (const detail::TunedPlan& tuned : detail::tuned_plans(runtime, *untuned)) {
      const std::vector<Specialization> more = tuned.plan->specializations();
      all.insert(all.end(), more.begin(), more.end());
    }
    return all;
  }
};

}  // namespace

const Catalogue& catalogue() {
  static const ShippedCatalogue shipped;
  return shipped;
}

Support check_support(std::string_view name, const Settings& settings, Target target) {
  try {
    const detail::Operation& operation = detail::find_operation(name);
    const detail::Plan plan(operation, operation.parse(settings), target, false);
    return {true, {}};
  } catch (const Error& error) {
    return {false, error.what()};
  }
}

}  // namespace cukiln::ops
