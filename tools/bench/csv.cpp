#include "tools/bench/csv.hpp"

#include <algorithm>
#include <charconv>
#include <cukiln/detail/text.hpp>
#include <utility>

namespace cukiln::bench {
namespace {

bool needs_apostrophe(std::string_view cell) {
  cell.remove_prefix(std::min(cell.find_first_not_of('\''), cell.size()));
  double number = 0;
  if (std::from_chars(cell.data(), cell.data() + cell.size(), number).ptr == cell.data() + cell.size())
    return false;
  return std::string_view("=+-@\t\r").find(cell.front()) != std::string_view::npos;
}

}  // namespace

std::string csv_line(const std::vector<std::string>& cells) {
  std::string line;
  for (const std::string& cell : cells) {
    const std::string_view quote = cell.find_first_of(",\"\r\n") != std::string::npos ? "\"" : "";
    line.append(&cell == cells.data() ? "" : ",").append(quote).append(needs_apostrophe(cell) ? "'" : "");
    for (const char letter : cell) line.append(letter == '"' ? 2 : 1, letter);
    line.append(quote);
  }
  return line + "\n";
}

std::vector<std::vector<std::string>> parse_csv(const std::string& path, std::string_view text,
                                                char separator) {
  std::vector<std::vector<std::string>> lines;
  std::vector<std::string> cells;
  std::string cell;
  const auto end_cell = [&] {
    if (cell.starts_with('\'') && needs_apostrophe(cell)) cell.erase(0, 1);
    cells.push_back(std::exchange(cell, {}));
  };
  const auto end_line = [&] {
    if (cells.empty() && cell.empty()) return;
    end_cell();
    lines.push_back(std::exchange(cells, {}));
  };
  bool quoted = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (quoted && text.substr(at).starts_with("\"\"")) {
      cell += text[++at];
    } else if (text[at] == '"') {
      quoted = !quoted;
    } else if (!quoted && text[at] == separator) {
      end_cell();
    } else if (!quoted && (text[at] == '\n' || text[at] == '\r')) {
      end_line();
    } else {
      cell += text[at];
    }
  }
  if (quoted) detail::fail(ErrorCode::invalid_file, path, ": a quotation mark is not closed");
  end_line();
  return lines;
}

}  // namespace cukiln::bench
