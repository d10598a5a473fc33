#include "tools/cli/command.hpp"

#include <llvm/ADT/STLExtras.h>

#include <utility>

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

Arguments::Arguments(const Command& command, std::vector<const char*> words)
    : command_(command), words_(std::move(words)) {
  // LLVM has options of its own, which are none of this tool's and whose names a command may want.
  std::vector<llvm::cl::Option*> foreign;
  for (const auto& item : llvm::cl::getRegisteredOptions()) {
    if (item.second->ArgStr != "help" && item.second->ArgStr != "h") foreign.push_back(item.second);
  }
  for (llvm::cl::Option* option : foreign) option->removeArgument();
}

bool Arguments::json() const {
  return llvm::any_of(words_, [](llvm::StringRef word) { return word == "--json"; });
}

void Arguments::parse() {
  Flag json_flag("json", llvm::cl::desc("Print one JSON document"), llvm::cl::ZeroOrMore,
                 llvm::cl::ValueDisallowed);
  const std::string program = std::string("cukiln ") + command_.name;
  std::vector<const char*> argv{program.c_str()};
  argv.insert(argv.end(), words_.begin(), words_.end());
  std::string problems;
  llvm::raw_string_ostream stream(problems);
  if (!llvm::cl::ParseCommandLineOptions(static_cast<int>(argv.size()), argv.data(), command_.summary,
                                         &stream, nullptr)) {
    // LLVM prints a bad value itself, and collects the other problems here, each after the program's name.
    llvm::StringRef first = llvm::StringRef(problems).split('\n').first;
    first.consume_front(program + ": ");
    const std::string problem = first.split(".  Try").first.rtrim(".!").str();
    throw UsageError((problem.empty() ? "wrong usage" : problem) + "; see `" + program + " --help`");
  }
}

}  // namespace cukiln::cli
