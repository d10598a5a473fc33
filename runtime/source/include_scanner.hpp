#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace cukiln::source {

/// The operand of one #include, #include_next or __has_include.
struct Include {
  enum class Form { quoted, angled, macro };

  Form form = Form::quoted;
  /// Without its quotes or brackets; for a macro, the rest of the line.
  std::string name;
  /// Where the operand stands in the text, delimiters included.
  std::size_t offset = 0;
  std::size_t length = 0;
  bool next = false;
};

/// Every include outside comments and literals, in order. Conditions are not evaluated, so dead branches
/// count.
std::vector<Include> scan_includes(std::string_view text);

}  // namespace cukiln::source
