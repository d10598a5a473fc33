// The syntax of `cukiln bench`, `cukiln tune` and their test lists.
#pragma once

#include <cukiln/catalogue.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace cukiln::bench {

using Words = std::vector<std::string>;

/// Flags in the order given, by their long names with underscores. Errors are invalid_argument.
class Flags {
 public:
  Flags() = default;
  /// A flag without a value is "true". A flag that is repeated collects its values.
  explicit Flags(const Words& words);

  bool has(std::string_view name) const;
  /// Removes a flag and returns its values, or none.
  Words take(std::string_view name);
  /// The same for a flag that cannot be swept.
  std::optional<std::string> take_one(std::string_view name);
  bool take_switch(std::string_view name);
  /// Adds those of `outer` that are not here.
  void inherit(const Flags& outer);

  /// Every combination of values, the last flag changing fastest.
  std::vector<Settings> sweep() const;
  void add(const std::string& name, const Words& values);

 private:
  std::vector<std::pair<std::string, Words>> flags_;
};

enum class Use { bench, tune };
/// The harness's own flags: their lines for --help, and their names as they are typed.
std::string flags_help(Use use);
Words flag_names(Use use);

/// Removes a setting and returns its value.
std::optional<std::string> take_setting(Settings& settings, std::string_view name);
bool parse_switch(std::string_view name, std::string_view text);
std::int64_t parse_integer(std::string_view name, std::string_view text, std::int64_t min, std::int64_t max);
double parse_real(std::string_view name, std::string_view text, double min, double max);
/// "name=value", joined by `separator`.
std::string settings_text(const Settings& settings, std::string_view separator = " ");

/// Splits as a shell does, with quotes, backslashes and comments, and expands nothing.
Words split_words(std::string_view line);
/// The word as a shell reads it back.
std::string shell_quoted(const std::string& word);

struct ListLine {
  int number;
  std::string text;
};

/// The lines that hold cases. A line that ends in a backslash goes on in the next.
std::vector<ListLine> case_lines(std::string_view text);

}  // namespace cukiln::bench
