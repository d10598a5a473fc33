#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace cukiln::source {

/// The operand of one #include, #include_next or __has_include.
struct Include {
  /// A `macro` names the file of an #include, and a `macro_probe` that of a __has_include.
  enum class Form { quoted, angled, macro, macro_probe };

  Form form = Form::quoted;
  /// Without its quotes or brackets; empty behind a macro.
  std::string name;
  bool next = false;
};

/// Every include outside comments and literals, in order. Conditions are not evaluated, so dead branches
/// count.
std::vector<Include> scan_includes(std::string_view text);

}  // namespace cukiln::source
