#include <llvm/ADT/StringExtras.h>

#include <cukiln/operation.hpp>
#include <map>

#include "tools/cli/command.hpp"
#include "tools/cli/output.hpp"

namespace cukiln::cli {
namespace {

using detail::concat;

Words options_of(const Command& command) {
  Arguments asking(command, {"--help"});
  try {
    command.run(asking);
  } catch (const Described& described) {
    return described.options;
  }
  return {};
}

std::string completion_script() {
  // By the words typed so far.
  std::map<std::string, Words, std::greater<>> offered;
  Words first_words{"--help", "--version"}, operations;
  for (const kit::Operation* operation : kit::operations()) operations.emplace_back(operation->name());
  for (const Command* command : Command::all()) {
    const auto [first, second] = llvm::StringRef(command->name).split(' ');
    if (!llvm::is_contained(first_words, first)) first_words.push_back(first.str());
    if (!second.empty()) offered[first.str()].push_back(second.str());
    llvm::append_range(offered[command->name], options_of(*command));
  }
  llvm::append_range(offered["ops"], operations);
  const auto arm = [](const std::string& pattern, const Words& words) {
    return concat("    ", pattern, ") words='", llvm::join(words, " "), "' ;;\n");
  };
  std::string arms = arm("*' -R ' | *' --routine '", operations);
  for (const auto& [typed, words] : offered) arms += arm(concat("'", typed, " '*"), words);
  return concat(
      "_cukiln() {\n  local words= typed=(\"${COMP_WORDS[@]:1:$((COMP_CWORD - 1))}\")\n  case \"${typed[*]} "
      "\" in\n",
      arms, arm("' '", first_words),
      "  esac\n  COMPREPLY=($(compgen -W \"$words\" -- \"${COMP_WORDS[COMP_CWORD]}\"))\n}\ncomplete -o "
      "default -F _cukiln cukiln\n");
}

int run_completion(Arguments& arguments) {
  const std::string& shell = arguments.choice("SHELL", "The shell", {"bash", "zsh"});
  arguments.parse();
  const std::string script =
      concat(shell == "zsh" ? "autoload -U +X bashcompinit && bashcompinit\n" : "", completion_script());
  arguments.json() ? print_json(json::Object{{"script", script}}) : print_line(script);
  return exit_success;
}

const Command completion_command("completion", "Print the completion script: source <(cukiln completion)",
                                 run_completion);

}  // namespace
}  // namespace cukiln::cli
