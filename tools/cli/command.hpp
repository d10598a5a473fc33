// The commands of `cukiln`. Each registers itself from its own file:
//
//   int run_example(cli::Arguments& arguments) {
//     cli::Flag all("all", llvm::cl::desc("List everything"));
//     arguments.parse();
//     ...
//   }
//   const cli::Command example_command("group example", "One line for --help", run_example);
//
// Options are locals, so only the running command's exist.
#pragma once

#include <llvm/Support/CommandLine.h>

#include <stdexcept>
#include <string>
#include <vector>

namespace cukiln::cli {

constexpr int exit_success = 0;
constexpr int exit_failure = 1;
constexpr int exit_usage = 2;

template <class Value>
using Option = llvm::cl::opt<Value>;
using Flag = llvm::cl::opt<bool>;
using Text = llvm::cl::opt<std::string>;
/// May be given many times.
using TextList = llvm::cl::list<std::string>;

/// Ends the command with status 2. A cukiln::Error ends it with status 1.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class Command;

class Arguments {
 public:
  Arguments(const Command& command, std::vector<const char*> words);

  /// Fills in the options declared so far. Throws UsageError, and answers --help.
  void parse();
  /// Whether --json was given: print one document with print_json, and nothing else on standard output.
  bool json() const;
  /// For a command that reads its own flags, in place of `parse`.
  const std::vector<const char*>& words() const { return words_; }

 private:
  const Command& command_;
  std::vector<const char*> words_;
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
