#include "tools/cli/command.hpp"

#include <llvm/ADT/STLExtras.h>

#include <CLI/CLI.hpp>
#include <any>
#include <deque>
#include <utility>

#include "support/json_document.hpp"

namespace cukiln::cli {
namespace {

const Command* last_registered = nullptr;

}  // namespace

Command::Command(const char* name, const char* summary, Run run) noexcept
    : name(name), summary(summary), run(run), next_(std::exchange(last_registered, this)) {}

std::vector<const Command*> Command::all() {
  std::vector<const Command*> commands;
  for (const Command* command = last_registered; command != nullptr; command = command->next_) {
    commands.push_back(command);
  }
  llvm::sort(commands, [](const Command* a, const Command* b) { return llvm::StringRef(a->name) < b->name; });
  return commands;
}

struct Arguments::Parser {
  template <class Value>
  std::pair<Value&, CLI::Option&> add(const char* names, const char* value_name, const char* help,
                                      Value usual = {}) {
    auto& value = std::any_cast<Value&>(values.emplace_back(std::move(usual)));
    return {value, *app.add_option(names, value, help)->type_name(value_name)};
  }

  CLI::App app;
  std::deque<std::any> values;
};

Arguments::Arguments(const Command& command, Words words)
    : words_(std::move(words)), parser_(std::make_unique<Parser>()) {
  parser_->app.name(std::string("cukiln ") + command.name)->description(command.summary)->allow_extras();
}

Arguments::~Arguments() = default;

const std::string& Arguments::required(const char* names, const char* value, const char* help) {
  const auto [text, option] = parser_->add<std::string>(names, value, help);
  option.required();
  return text;
}

const std::string& Arguments::text(const char* names, const char* value, const char* help,
                                   const char* usual) {
  const auto [text, option] = parser_->add<std::string>(names, value, help, usual);
  option.default_str(usual);
  return text;
}

const std::string& Arguments::choice(const char* names, const char* help, const Words& choices) {
  const auto [text, option] = parser_->add<std::string>(names, "", help, choices.front());
  option.check(CLI::IsMember(choices))->capture_default_str();
  return text;
}

const double& Arguments::number(const char* names, const char* value, const char* help, double usual) {
  const auto [number, option] = parser_->add<double>(names, value, help, usual);
  option.capture_default_str();
  return number;
}

const int& Arguments::count(const char* names, const char* help) {
  const auto [count, option] = parser_->add<int>(names, "N", help);
  option.check(CLI::Range(1, std::numeric_limits<int>::max()).description(""));
  return count;
}

const Words& Arguments::list(const char* names, const char* value, const char* help, char separator) {
  const auto [items, option] = parser_->add<Words>(names, value, help);
  option.allow_extra_args(false)->delimiter(separator);
  return items;
}

const Words& Arguments::operands(const char* name, const char* help, bool is_required) {
  const auto [items, option] = parser_->add<Words>(name, "", help);
  option.required(is_required);
  return items;
}

const bool& Arguments::flag(const char* names, const char* help) {
  auto& is_set = std::any_cast<bool&>(parser_->values.emplace_back(false));
  parser_->app.add_flag(names, is_set, help);
  return is_set;
}

std::optional<std::string> Arguments::given(const char* name) const {
  const CLI::Option& option = *parser_->app.get_option(name);
  return option.empty() ? std::nullopt : std::optional(option.results().back());
}

bool Arguments::json() const { return llvm::is_contained(words_, "--json"); }

void Arguments::parse() {
  CLI::App& app = parser_->app;
  app.add_flag("--json")->description("Print one JSON document")->disable_flag_override();
  Words options;
  for (const CLI::Option* option : app.get_options()) {
    for (const std::string& name : option->get_lnames()) options.push_back("--" + name);
    for (const std::string& name : option->get_snames()) options.push_back("-" + name);
  }
  std::string problem;
  try {
    app.parse(Words(words_.rbegin(), words_.rend()));
  } catch (const CLI::CallForHelp&) {
    throw Described{app.help(), options};
  } catch (const CLI::ParseError& error) {
    problem = error.what();
  }
  // A misspelt option comes first, since it may be why another is missing.
  const Words extra = app.remaining();
  for (const std::string& word : llvm::reverse(extra)) {
    if (word == "--") continue;
    const std::string name = word.substr(0, word.find('='));
    problem = word.starts_with('-') ? "unknown option '" + name + "'" + suggestion(name, options)
                                    : "'" + word + "' is one operand too many";
  }
  if (!problem.empty())
    throw UsageError(problem + (problem.ends_with('?') ? " See `" : "; see `") + app.get_name() + " --help`");
}

}  // namespace cukiln::cli
