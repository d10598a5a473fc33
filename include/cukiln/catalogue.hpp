#pragma once

#include <cukiln/export.hpp>
#include <cukiln/target.hpp>
#include <cukiln/template.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace cukiln {

class Runtime;

/// An operation's sizes, dtypes and options by name, as text: "7168", "bf16", "true", "0.5", "128x128".
using Settings = std::vector<std::pair<std::string, std::string>>;

/// How the runtime, which knows no operation, expands the "op" entries of a manifest.
class CUKILN_API Catalogue {
 public:
  struct Setting {
    std::string name;
    /// Its value is a list itself, such as [128, 128], which `variants` takes as "128x128".
    bool is_list = false;
  };

  virtual ~Catalogue() = default;

  virtual std::vector<std::string> operation_names() const = 0;
  /// What a manifest entry for this operation may hold.
  virtual std::vector<Setting> settings_of(std::string_view operation) const = 0;
  /// Every specialisation that any call with these settings can reach under the runtime's options.
  /// Throws unsupported_target if the operation does not run there.
  virtual std::vector<Specialization> variants(Runtime& runtime, std::string_view operation,
                                               const Settings& settings, Target target) const = 0;
};

}  // namespace cukiln
