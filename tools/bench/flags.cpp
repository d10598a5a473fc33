#include "tools/bench/flags.hpp"

#include <algorithm>
#include <charconv>
#include <cukiln/detail/text.hpp>
#include <utility>

namespace cukiln::bench {
namespace {

using detail::require;

constexpr std::size_t kMaxSweep = 100'000;
/// These would otherwise take a forgotten value for the text "true".
constexpr std::string_view kFlagsOfText[] = {"routine", "backends",  "testlist",       "output_path",
                                             "output",  "lock_file", "autotune_cache", "case_tag"};
constexpr std::string_view kBlanks = " \t";

/// A negative number is a value, and so is text with a space that has no name in front.
bool looks_like_flag(std::string_view word) {
  if (word.size() < 2 || word[0] != '-' || word == "-inf") return false;
  if (word.substr(0, word.find('=')).find(' ') != std::string_view::npos) return false;
  return word[1] == '-' || std::isalpha(static_cast<unsigned char>(word[1])) != 0;
}

std::string long_name(std::string flag) {
  if (flag.starts_with("--")) {
    std::ranges::replace(flag, '-', '_');
    require(flag.size() > 2, "'--' names no flag");
    return flag.substr(2);
  }
  constexpr std::pair<std::string_view, const char*> kShortNames[] = {
      {"-R", "routine"}, {"-n", "num_iters"}, {"-d", "dry_run_iters"}, {"-v", "verbose"},
      {"-j", "jobs"},    {"-h", "help"},      {"-o", "output"}};
  for (const auto& [short_name, name] : kShortNames) {
    if (flag == short_name) return name;
  }
  detail::fail(ErrorCode::invalid_argument, "unknown flag '", flag, "'; a long name starts with --");
}

template <class Named>
auto find_named(Named& items, std::string_view name) {
  return std::ranges::find_if(items, [&](const auto& item) { return item.first == name; });
}

template <class Number>
bool read_number(std::string_view text, Number& value) {
  const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), value);
  return problem == std::errc() && end == text.data() + text.size();
}

}  // namespace

Flags::Flags(const Words& words) {
  for (auto word = words.begin(); word != words.end();) {
    require(looks_like_flag(*word), "'", *word, "' follows no flag");
    const std::string& flag = *word++;
    if (flag == "-vv") {
      add("verbose", {"true", "true"});
      continue;
    }
    const std::size_t equals = flag.find('=');
    Words values;
    if (equals != std::string::npos) values.push_back(flag.substr(equals + 1));
    while (word != words.end() && !looks_like_flag(*word)) values.push_back(*word++);
    const std::string name = long_name(flag.substr(0, equals));
    require(!values.empty() || std::ranges::count(kFlagsOfText, name) == 0, flag, " needs a value");
    add(name, values.empty() ? Words{"true"} : values);
  }
}

void Flags::add(const std::string& name, const Words& values) {
  if (!has(name)) flags_.emplace_back(name, Words{});
  Words& all = find_named(flags_, name)->second;
  all.insert(all.end(), values.begin(), values.end());
}

bool Flags::has(std::string_view name) const { return find_named(flags_, name) != flags_.end(); }

Words Flags::take(std::string_view name) {
  const auto found = find_named(flags_, name);
  if (found == flags_.end()) return {};
  Words values = std::move(found->second);
  flags_.erase(found);
  return values;
}

std::optional<std::string> Flags::take_one(std::string_view name) {
  const Words values = take(name);
  require(values.size() <= 1, "--", name, " has ", values.size(), " values; expected one");
  return values.empty() ? std::nullopt : std::optional(values.front());
}

bool Flags::take_switch(std::string_view name) {
  bool value = false;
  for (const std::string& text : take(name)) value = parse_switch(name, text);
  return value;
}

void Flags::inherit(const Flags& outer) {
  for (const auto& [name, values] : outer.flags_) {
    if (!has(name)) add(name, values);
  }
}

std::vector<Settings> Flags::sweep() const {
  std::vector<Settings> all(1);
  for (const auto& [name, values] : flags_) {
    require(all.size() * values.size() <= kMaxSweep, "the sweep has more than ", kMaxSweep, " cases");
    for (const Settings& shorter : std::exchange(all, {})) {
      for (const std::string& value : values) all.emplace_back(shorter).emplace_back(name, value);
    }
  }
  return all;
}

std::optional<std::string> take_setting(Settings& settings, std::string_view name) {
  const auto found = find_named(settings, name);
  if (found == settings.end()) return std::nullopt;
  std::string value = std::move(found->second);
  settings.erase(found);
  return value;
}

bool parse_switch(std::string_view name, std::string_view text) {
  require(text == "true" || text == "false", "--", name, " is '", text,
          "'; expected true, false or no value");
  return text == "true";
}

std::int64_t parse_integer(std::string_view name, std::string_view text, std::int64_t min, std::int64_t max) {
  std::int64_t value = 0;
  require(read_number(text, value) && value >= min && value <= max, "--", name, " is '", text,
          "'; expected an integer from ", min, " to ", max);
  return value;
}

double parse_real(std::string_view name, std::string_view text, double min, double max) {
  double value = 0;
  require(read_number(text, value) && value >= min && value <= max, "--", name, " is '", text,
          "'; expected a number from ", static_cast<std::int64_t>(min), " to ",
          static_cast<std::int64_t>(max));
  return value;
}

std::string settings_text(const Settings& settings, std::string_view separator) {
  std::string text;
  for (const auto& [name, value] : settings) {
    text += detail::concat(text.empty() ? "" : separator, name, "=", value);
  }
  return text;
}

Words split_words(std::string_view line) {
  Words words;
  bool in_word = false;
  char quote = 0;
  for (std::size_t at = 0; at < line.size(); ++at) {
    const char letter = line[at];
    if (quote == 0 && kBlanks.find(letter) != std::string_view::npos) {
      in_word = false;
      continue;
    }
    if (!in_word && letter == '#') break;
    if (!std::exchange(in_word, true)) words.emplace_back();
    const char next = at + 1 < line.size() ? line[at + 1] : '\0';
    if (letter == '\\' && next != 0 && (quote == 0 || (quote == '"' && (next == '"' || next == '\\')))) {
      words.back() += line[++at];
    } else if (quote == 0 ? letter == '"' || letter == '\'' : letter == quote) {
      quote = quote == 0 ? letter : '\0';
    } else {
      words.back() += letter;
    }
  }
  require(quote == 0, "a quotation mark is not closed");
  return words;
}

std::string shell_quoted(const std::string& word) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("_-+=.,:/@%").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return quoted + "'";
}

std::vector<ListLine> case_lines(std::string_view text) {
  std::vector<ListLine> lines;
  bool goes_on = false;
  for (int number = 1; !text.empty(); ++number) {
    const std::size_t end = std::min(text.find_first_of("\r\n"), text.size());
    std::string_view line = text.substr(0, end);
    text.remove_prefix(std::min(end + (text.substr(end).starts_with("\r\n") ? 2 : 1), text.size()));
    line.remove_prefix(std::min(line.find_first_not_of(kBlanks), line.size()));
    line = line.substr(0, line.find_last_not_of(kBlanks) + 1);
    if (!std::exchange(goes_on, false)) {
      if (line.empty() || line.starts_with('#')) continue;
      lines.push_back({number, {}});
    }
    goes_on = line.ends_with('\\');
    lines.back().text += line;
    if (goes_on) lines.back().text.back() = ' ';
  }
  return lines;
}

}  // namespace cukiln::bench
