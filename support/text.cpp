#include "support/text.hpp"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/ConvertUTF.h>
#include <llvm/Support/FormatVariadic.h>
#include <llvm/Support/Unicode.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cukiln/error.hpp>
#include <span>

namespace cukiln {
namespace {

struct Unit {
  std::string_view suffix;
  double scale;
};

constexpr Unit size_units[] = {{"", 1},        {"k", 1e3},     {"m", 1e6},     {"g", 1e9},    {"t", 1e12},
                               {"ki", 0x1p10}, {"mi", 0x1p20}, {"gi", 0x1p30}, {"ti", 0x1p40}};
constexpr Unit age_units[] = {{"w", 604800}, {"d", 86400}, {"h", 3600}, {"m", 60}, {"s", 1}, {"", 1}};

std::uint64_t parse_quantity(std::string_view text, std::span<const Unit> units,
                             llvm::StringRef optional_suffix, std::string_view setting,
                             const char* expected) {
  std::string lower = llvm::StringRef(text).trim().lower();
  double number = 0;
  const char* end = lower.data() + lower.size();
  auto [rest, failure] = std::from_chars(lower.data(), end, number, std::chars_format::fixed);
  llvm::StringRef suffix = llvm::StringRef(rest, end - rest).ltrim();
  suffix.consume_back(optional_suffix);
  for (const Unit& unit : units) {
    double value = std::round(number * unit.scale);
    if (failure == std::errc() && std::string_view(suffix) == unit.suffix && number >= 0 && value < 0x1p62) {
      return static_cast<std::uint64_t>(value);
    }
  }
  throw Error(ErrorCode::invalid_argument,
              std::string(setting) + " is '" + printable(text) + "'; expected " + expected);
}

}  // namespace

std::uint64_t parse_size(std::string_view text, std::string_view setting) {
  return parse_quantity(text, size_units, "b", setting, "a size such as 4096, 500M, 2G or 2Gi");
}

std::chrono::seconds parse_age(std::string_view text, std::string_view setting) {
  return std::chrono::seconds(
      parse_quantity(text, age_units, "", setting, "an age such as 90s, 15m, 12h or 30d"));
}

std::string format_size(std::uint64_t bytes) {
  if (bytes < 1000) return std::to_string(bytes) + " B";
  double value = static_cast<double>(bytes) / 1000;
  const char* prefix = "kMGTPE";
  for (; value >= 999.95; ++prefix) value /= 1000;
  return llvm::formatv("{0:F1} {1}B", value, llvm::StringRef(prefix, 1));
}

std::string format_age(std::chrono::seconds age) {
  for (const Unit& unit : std::span(age_units).subspan(1)) {
    auto count = age.count() / static_cast<std::int64_t>(unit.scale);
    if (count > 0) return std::to_string(count).append(unit.suffix);
  }
  return "0s";
}

std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    std::size_t size = std::min<std::size_t>(llvm::getNumBytesForUTF8(text.front()), text.size());
    std::string_view character = text.substr(0, size);
    if (llvm::isPrint(text.front()) || (size > 1 && llvm::sys::unicode::columnWidthUTF8(character) >= 0)) {
      shown += character;
    } else {
      size = 1;
      shown.append("\\x").append(llvm::toHex(llvm::StringRef(text.data(), 1), /*LowerCase=*/true));
    }
    text.remove_prefix(size);
  }
  return shown;
}

}  // namespace cukiln
