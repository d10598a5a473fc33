#include <cukiln/operation/dispatch.hpp>
#include <cukiln/operation/tuned.hpp>
#include <cukiln/ops.hpp>

namespace cukiln::ops {
namespace {

class ShippedCatalogue final : public Catalogue {
 public:
  std::vector<std::string> operation_names() const override {
    std::vector<std::string> names;
    for (const kit::Operation* operation : kit::operations()) names.emplace_back(operation->name());
    return names;
  }

  std::vector<Setting> settings_of(std::string_view operation) const override {
    std::vector<Setting> settings;
    for (const kit::FieldInfo* info : kit::find_operation(operation).fields()) {
      settings.push_back({info->name, info->type == kit::FieldType::pair});
    }
    for (const char* name : kit::find_operation(operation).retired_settings())
      settings.push_back({name, false});
    return settings;
  }

  std::vector<Specialization> variants(Runtime& runtime, std::string_view name, const Settings& settings,
                                       Target target) const override {
    const kit::Operation& operation = kit::find_operation(name);
    const auto untuned = kit::make_plan(runtime, operation, operation.parse(settings), target);
    std::vector<Specialization> all = untuned->specializations();
    for (const kit::TunedPlan& tuned : kit::tuned_plans(runtime, *untuned)) {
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
    const kit::Operation& operation = kit::find_operation(name);
    const kit::Plan plan(operation, operation.parse(settings), target, false);
    return {true, {}};
  } catch (const Error& error) {
    return {false, error.what()};
  }
}

}  // namespace cukiln::ops
