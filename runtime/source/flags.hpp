#pragma once

#include <cukiln/template.hpp>
#include <optional>
#include <string>
#include <vector>

namespace cukiln::source {

/// A user's options with the include folders and defines taken out of `options`.
struct Flags {
  std::vector<std::string> include_dirs;
  std::vector<std::string> defines;
  /// A define that follows a -U stays here, so that the two keep their order.
  std::vector<std::string> options;
  std::vector<std::string> pre_includes;
  /// Whether the options ask for an object that has to be linked, and for one that is optimised then.
  bool relocatable = false;
  bool link_time_optimised = false;
};

/// Throws invalid_argument for an option that would defeat the cache or that cuKiln sets itself.
Flags sort_flags(const TemplateOptions& options);

/// The name in an option such as "-UNAME"; nothing for any other.
std::optional<std::string> undefined_by(const std::string& option);

/// Whether an option only asks for an object to link.
bool asks_for_linking(const std::string& option);

}  // namespace cukiln::source
