// The `cukiln` command: finds the command that the first words name, and turns what it throws into a status.
#include "tools/cli/tool.hpp"

#include <llvm/ADT/StringExtras.h>

#include <cukiln/version.hpp>

#include "runtime/options.hpp"
#include "support/json_document.hpp"
#include "support/process.hpp"
#include "tools/cli/command.hpp"
#include "tools/cli/output.hpp"

namespace cukiln::cli {
namespace {

using llvm::StringRef;

/// The commands whose first word is `group`; all of them when it is empty.
std::vector<const Command*> commands_in(StringRef group) {
  std::vector<const Command*> commands = Command::all();
  if (!group.empty()) {
    std::erase_if(commands,
                  [&](const Command* command) { return StringRef(command->name).split(' ').first != group; });
  }
  return commands;
}

int print_overview(StringRef group) {
  print_line(
      "Specialises, compiles and caches CUDA kernel templates.\n\nUsage: cukiln COMMAND [options]\n\n");
  Table table;
  for (const Command* command : commands_in(group)) table.add({"", command->name, command->summary});
  table.print();
  print_line("\nEvery command takes --help and --json. Exit status: 0 success, 1 failure, 2 wrong usage.");
  return exit_success;
}

[[noreturn]] void refuse_command(const std::string& typed, StringRef group) {
  Words known;
  for (const Command* command : commands_in(group)) known.emplace_back(command->name);
  const std::string listed = "The commands are " + llvm::join(known, ", ");
  throw UsageError(typed == group
                       ? "a command is missing. " + listed
                       : "unknown command '" + typed + "'" + suggestion(typed, known) + " " + listed);
}

int dispatch(std::vector<const char*> words, bool as_json) {
  // --json may stand before the command too.
  std::stable_partition(words.begin(), words.end(), [](StringRef word) { return word != "--json"; });
  const auto word = [&](std::size_t index) {
    return std::string(index < words.size() && StringRef(words[index]) != "--json" ? words[index] : "");
  };
  const auto asks_help = [](const std::string& text) {
    return text == "--help" || text == "-h" || text == "help";
  };
  if (asks_help(word(0))) return print_overview("");
  if (word(0) == "--version") {
    as_json ? print_json(json::Object{{"version", CUKILN_VERSION}}) : print_line("cukiln " CUKILN_VERSION);
    return exit_success;
  }
  for (const std::ptrdiff_t count : {2, 1}) {
    const std::string typed = count == 2 ? word(0).append(" ").append(word(1)) : word(0);
    for (const Command* command : Command::all()) {
      if (typed != command->name) continue;
      const std::ptrdiff_t taken = std::min<std::ptrdiff_t>(count, std::ssize(words));
      Arguments arguments(*command, {words.begin() + taken, words.end()});
      return command->run(arguments);
    }
  }
  if (word(0).empty() || commands_in(word(0)).empty()) refuse_command(word(0), "");
  if (asks_help(word(1))) return print_overview(word(0));
  refuse_command(word(1).empty() ? word(0) : word(0) + " " + word(1), word(0));
}

int run_command(const std::vector<const char*>& words) {
  const bool as_json = llvm::any_of(words, [](StringRef word) { return word == "--json"; });
  const auto report = [&](const Error& error) {
    print_error(error);
    if (as_json) print_json(json::Object{{"error", to_json(error)}});
  };
  try {
    return dispatch(words, as_json);
  } catch (const Described& command) {
    print_line(command.help);
    return exit_success;
  } catch (const UsageError& error) {
    report(Error(ErrorCode::invalid_argument, error.what()));
    return exit_usage;
  } catch (const Error& error) {
    report(error);
  } catch (const std::bad_alloc&) {
    report(Error(ErrorCode::out_of_memory, "out of memory"));
  } catch (const std::exception& error) {
    report(Error(ErrorCode::internal, error.what()));
  }
  return exit_failure;
}

}  // namespace

int run_tool(const std::vector<const char*>& words) {
  prepare_process();
  for (const std::string& warning : take_unknown_variables()) print_note("cukiln: " + warning);
  int status = run_command(words);
  llvm::outs().flush();
  // LLVM's streams abort at exit over an error that was left standing.
  if (llvm::outs().has_error()) {
    llvm::errs() << "cukiln: cannot write to standard output: " << llvm::outs().error().message() << '\n';
    llvm::outs().clear_error();
    status = exit_failure;
  }
  llvm::errs().clear_error();
  return status;
}

}  // namespace cukiln::cli
