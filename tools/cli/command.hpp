// The commands of `cukiln`. Each registers itself from its own file:
//
//   int run_example(cli::Arguments& arguments) {
//     const bool& all = arguments.flag("--all", "List everything");
//     arguments.parse();
//     ...
//   }
//   const cli::Command example_command("group example", "One line for --help", run_example);
#pragma once

#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace cukiln::cli {

constexpr int exit_success = 0;
constexpr int exit_failure = 1;
constexpr int exit_usage = 2;

using Words = std::vector<std::string>;

/// Ends the command with status 2. A cukiln::Error ends it with status 1.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class Command;

/// Thrown by `parse` in place of running the command, when only its help or its options are wanted.
struct Described {
  std::string help;
  Words options;
};

/// A command's options, read by CLI11, whose heavy header stays out of every command's file. `names` is such
/// as
/// "-o,--output", or "FILE" for an operand. Each reference has its value after `parse`.
class Arguments {
 public:
  Arguments(const Command& command, Words words);
  ~Arguments();

  const std::string& required(const char* names, const char* value, const char* help);
  const std::string& text(const char* names, const char* value, const char* help, const char* usual = "");
  /// The first choice is the default.
  const std::string& choice(const char* names, const char* help, const Words& choices);
  const double& number(const char* names, const char* value, const char* help, double usual);
  /// 0 unless it is given.
  const int& count(const char* names, const char* help);
  /// May be given many times.
  const Words& list(const char* names, const char* value, const char* help, char separator = 0);
  const Words& operands(const char* name, const char* help, bool is_required);
  const bool& flag(const char* names, const char* help);

  /// Throws UsageError or Described.
  void parse();
  /// The text of an option that was given.
  std::optional<std::string> given(const char* name) const;
  /// Whether --json was given: print one document with print_json, and nothing else on standard output.
  bool json() const;
  /// For a command whose flags depend on an operation, in place of `parse`.
  const Words& words() const { return words_; }

 private:
  struct Parser;

  Words words_;
  std::unique_ptr<Parser> parser_;
};

class Command {
 public:
  using Run = int (*)(Arguments&);

  /// `name` is one word or two, such as "cache ls".
  Command(const char* name, const char* summary, Run run) noexcept;

  /// In order of name.
  static std::vector<const Command*> all();

  const char* const name;
  const char* const summary;
  const Run run;

 private:
  const Command* next_;
};

}  // namespace cukiln::cli
