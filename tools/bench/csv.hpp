// CSV as RFC 4180 has it, and safe to open in a spreadsheet.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace cukiln::bench {

/// Text that a spreadsheet would take for a formula gets an apostrophe in front, which `parse_csv` removes.
std::string csv_line(const std::vector<std::string>& cells);

/// Blank lines are skipped. Throws invalid_file, naming `path`.
std::vector<std::vector<std::string>> parse_csv(const std::string& path, std::string_view text,
                                                char separator = ',');

}  // namespace cukiln::bench
