#include "tools/bench/flags.hpp"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <cukiln/detail/text.hpp>
#include <utility>

namespace cukiln::bench {
namespace {

using detail::require;

constexpr std::size_t kMaxSweep = 100'000;
constexpr std::string_view kBlanks = " \t";

struct OwnFlag {
  const char* names;
  /// Empty for a switch.
  const char* value;
  const char* help;
  std::optional<Use> only = Use::bench;
};

constexpr OwnFlag kOwnFlags[] = {
    {"-R,--routine", "OP", "The operation", {}},
    {"--testlist", "FILE", "A case on each line; the flags given here apply beneath each line's own", {}},
    {"--backends", "NAME", "cukiln (default), cukiln:TUNABLE=VALUE,..., cukiln:all, reference, or a library"},
    {"-n,--num_iters", "N", "Samples (default 30)", {}},
    {"-d,--dry_run_iters", "N", "Warm-up runs (default 5)", {}},
    {"--no_cuda_graph", "", "Launch directly, and replay no graph", {}},
    {"--use_cuda_events", "", "Time with events, not CUPTI", {}},
    {"--l2", "written|read|warm", "How L2 is flushed before each call (default written)", {}},
    {"--sleep_after_run", "", "Rest after each sample, to stay clear of power limits", {}},
    {"--throttle_threshold", "SHARE", "Take a sample again below this share of the clock (default 0.75)", {}},
    {"--random_seed", "N", "Default 42", {}},
    {"--refcheck", "", "Compare the results with the reference"},
    {"--allow_output_mismatch", "", "Report a mismatch, and time the back end all the same"},
    {"--profile", "", "One plain launch and no timing, for Nsight Compute"},
    {"--enable_pdl", "", "Programmatic dependent launch, where the operation has the choice", {}},
    {"--autotune_cache", "FILE", "Use the configurations of this tuning file (default CUKILN_TUNING)"},
    {"--autotune", "", "Tune each case first, and save to that file"},
    {"--max_candidates",
     "N",
     "With more combinations than this, tuning varies one tunable at a time (default 64)",
     {}},
    {"-o,--output", "FILE", "The tuning file, which keeps its other results (default CUKILN_TUNING)",
     Use::tune},
    {"--output_path", "FILE", "CSV, or JSON if the name ends in .json"},
    {"--case_tag", "TEXT", "A label for the rows"},
    {"--generate_repro_command", "", "Print a command that repeats each case"},
    {"-v,--verbose", "", "Print versions and each kernel's time; -vv, the tensors too"},
    {"--compile_only", "", "Compile the cases' kernels and time nothing"},
    {"--arch", "SM", "With it, --compile_only needs no GPU"},
    {"-j,--jobs", "N", "Compiles at once", {}},
    {"--lock_file", "FILE", "Hold this lock during each case, so that processes can share a GPU"},
    {"--json", "", "Print one JSON document", {}},
    {"-h,--help", "", "Print this", {}}};

/// For help and completion.
std::unique_ptr<CLI::App> shown_flags(Use use) {
  auto app = std::make_unique<CLI::App>();
  app->set_help_flag();
  for (const OwnFlag& flag : kOwnFlags) {
    if (flag.only.value_or(use) == use)
      app->add_option(flag.names, CLI::callback_t(), flag.help)->type_name(flag.value);
  }
  return app;
}

/// CLI11 would take "-inf" for a flag and "[a]" for a list, so it is handed each value's place in `words`.
bool is_value(std::string_view word) {
  if (word.size() < 2 || word[0] != '-' || word == "-inf") return true;
  if (word.substr(0, word.find('=')).find(' ') != std::string_view::npos) return true;
  return word[1] != '-' && std::isalpha(static_cast<unsigned char>(word[1])) == 0;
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
  CLI::App app;
  app.set_help_flag();
  app.allow_extras();
  const auto declare = [&](const std::string& names, const char* value) {
    app.add_option(names)
        ->expected(0, CLI::detail::expected_max_vector_size)
        ->allow_extra_args()
        ->take_all()
        ->type_name(value);
  };
  for (const OwnFlag& flag : kOwnFlags) {
    std::string_view(flag.names).starts_with("-v") ? static_cast<void>(app.add_flag(flag.names))
                                                   : declare(flag.names, flag.value);
  }
  Words values, line;
  const auto add_value = [&](std::string value) {
    line.push_back(std::to_string(values.size()));
    values.push_back(std::move(value));
  };
  for (const std::string& word : words) {
    if (is_value(word)) {
      add_value(word);
      continue;
    }
    const std::size_t equals = word.find('=');
    std::string& flag = line.emplace_back(word.substr(0, equals));
    if (flag.starts_with("--")) {
      std::replace(flag.begin() + 2, flag.end(), '-', '_');
      require(CLI::detail::valid_name_string(flag.substr(2)), "'", flag, "' names no flag");
      // It may be a setting. Whether it is, the operation says later.
      if (app.get_option_no_throw(flag) == nullptr) declare(flag, "");
    } else {
      require(flag == "-vv" || app.get_option_no_throw(flag) != nullptr, "unknown flag '", flag,
              "'; a long name starts with --");
    }
    if (equals != std::string::npos) add_value(word.substr(equals + 1));
  }
  try {
    app.parse(Words(line.rbegin(), line.rend()));
  } catch (const CLI::Error& error) {
    detail::fail(ErrorCode::invalid_argument, error.what());
  }
  for (const std::string& place : app.remaining())
    require(false, "'", values.at(std::stoul(place)), "' follows no flag");
  for (const CLI::Option* option : app.parse_order()) {
    const std::string& name = option->get_lnames().front();
    if (has(name)) continue;
    for (const std::string& place : option->results()) {
      std::size_t index = 0;
      const bool has_value = read_number(place, index) && name != "verbose";
      require(has_value || option->get_type_name().empty(), "--", name, " needs a value");
      add(name, {has_value ? values.at(index) : "true"});
    }
  }
}

std::string flags_help(Use use) {
  CLI::Formatter formatter;
  formatter.column_width(32);
  return formatter.make_groups(shown_flags(use).get(), CLI::AppFormatMode::Normal);
}

Words flag_names(Use use) {
  Words names;
  const std::unique_ptr<CLI::App> app = shown_flags(use);
  for (const CLI::Option* option : app->get_options()) names.push_back(option->get_name());
  return names;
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
