#include "runtime/compiler/ptx_variables.hpp"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/ADT/StringSet.h>

namespace cukiln::compiler {
namespace {

using llvm::StringRef;

bool is_in_ptx_word(char c) { return llvm::isAlnum(c) || c == '_' || c == '$' || c == '%' || c == '.'; }

/// Calls `visit(name, depth of round brackets)` for each identifier.
template <class Visit>
void for_each_name(StringRef text, Visit visit) {
  for (int depth = 0; !text.empty();) {
    const StringRef word = text.take_while(is_in_ptx_word);
    depth += (text.front() == '(') - (text.front() == ')');
    if (!word.empty() && word.front() != '.' && word.front() != '%' && !llvm::isDigit(word.front()))
      visit(word, depth);
    text = text.drop_front(std::max<std::size_t>(word.size(), 1));
  }
}

/// The lines of each function and variable, by its name.
llvm::StringMap<std::vector<StringRef>> definitions_in(StringRef ptx) {
  llvm::StringMap<std::vector<StringRef>> definitions;
  std::vector<StringRef>* current = nullptr;
  int depth = 0;
  for (StringRef line : llvm::split(ptx, '\n')) {
    line = line.split("//").first;
    if (line.contains('"')) continue;
    if (depth == 0 && (line.contains(".entry ") || line.contains(".func ") || line.contains(".global ") ||
                       line.contains(".const "))) {
      current = nullptr;
      for_each_name(line, [&](StringRef name, int brackets) {
        if (current == nullptr && brackets == 0) current = &definitions[name];
      });
    }
    if (current != nullptr) current->push_back(line);
    depth += static_cast<int>(line.count('{')) - static_cast<int>(line.count('}'));
    if (depth == 0 && (line.contains(';') || line.contains('}'))) current = nullptr;
  }
  return definitions;
}

bool is_uninitialised_variable(StringRef line) {
  return line.contains(".global ") && !line.contains('=') && !line.contains(".entry ") &&
         !line.contains(".func ") && !(line.contains(".b8 ") && line.contains("[1];"));
}

}  // namespace

std::vector<std::string> variables_reached(std::string_view ptx, std::string_view kernel) {
  const llvm::StringMap<std::vector<StringRef>> definitions = definitions_in(ptx);
  std::vector<std::string> variables;
  llvm::StringSet<> reached;
  std::vector<StringRef> pending;
  const auto reach = [&](StringRef name, int) {
    if (definitions.count(name) != 0 && reached.insert(name).second) pending.push_back(name);
  };
  for (reach(kernel, 0); !pending.empty();) {
    const StringRef name = pending.back();
    pending.pop_back();
    const std::vector<StringRef>& lines = definitions.find(name)->second;
    if (is_uninitialised_variable(lines.front())) variables.push_back(name.str());
    for (const StringRef line : lines) for_each_name(line, reach);
  }
  llvm::sort(variables);
  return variables;
}

}  // namespace cukiln::compiler
