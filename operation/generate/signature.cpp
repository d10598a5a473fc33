#include "operation/generate/signature.hpp"

#include <sstream>

namespace cukiln::kit {
namespace {

std::string trimmed(std::string_view text) {
  const std::size_t first = text.find_first_not_of(' ');
  return first == text.npos ? "" : std::string(text.substr(first, text.find_last_not_of(' ') + 1 - first));
}

/// Outside any brackets.
std::size_t find_outermost(std::string_view text, char wanted) {
  int depth = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (depth == 0 && text[at] == wanted) return at;
    depth += (text[at] == '(' || text[at] == '{') - (text[at] == ')' || text[at] == '}');
  }
  return text.npos;
}

/// Cuts off, and returns, what follows the mark.
std::string cut_after(std::string_view& text, char mark) {
  const std::size_t at = find_outermost(text, mark);
  if (at == text.npos) return {};
  std::string after = trimmed(text.substr(at + 1));
  text = text.substr(0, at);
  return after;
}

std::vector<Parameter> parse_parameters(std::string list) {
  std::vector<Parameter> parameters;
  while (!list.empty()) {
    std::string_view text = list;
    const std::string rest = cut_after(text, ',');
    Parameter& parameter = parameters.emplace_back();
    parameter.literal = cut_after(text, '=');
    const std::string members = cut_after(text, '{');
    parameter.members = parse_parameters(members.substr(0, members.rfind('}')));
    parameter.field = cut_after(text, ':');
    parameter.name = trimmed(text);
    if (const std::size_t space = parameter.name.find(' '); space != std::string::npos) {
      parameter.type = parameter.name.substr(0, space);
      parameter.name.erase(0, space + 1);
    }
    if (parameter.field.empty()) parameter.field = parameter.name;
    list = rest;
  }
  return parameters;
}

}  // namespace

Signature::Signature(const Operation& of, std::string_view text) : operation(&of) {
  const std::string whole(text);
  std::string rest = cut_after(text, ';');
  while (!rest.empty()) {
    std::string_view one = rest;
    const std::string further = cut_after(one, ';');
    const std::string expression = cut_after(one, '=');
    of.require(static_cast<bool>(Declared(of, trimmed(one))), "a signature sets '", trimmed(one),
               "', which is not declared");
    expressions.emplace_back(trimmed(one), expression);
    rest = further;
  }
  if (const std::size_t arrow = text.find("->"); arrow != text.npos) {
    results = trimmed(text.substr(arrow + 2));
    text = text.substr(0, arrow);
  }
  const std::string list = cut_after(text, '(');
  of.require(list.ends_with(')'), "the signature '", whole, "' has no parameters in brackets");
  parameters = parse_parameters(list.substr(0, list.size() - 1));
  name = text.empty() ? "*" : trimmed(text);
  if (const std::size_t star = name.find('*'); star != std::string::npos)
    name.replace(star, 1, short_name(of));
}

Declared::Declared(const Operation& operation, std::string_view name) {
  for (const TensorInfo* info : operation.tensors()) {
    if (name == info->name) tensor = info;
  }
  for (const FieldInfo* info : operation.fields()) {
    if (name == info->name && info->role != FieldRole::inferred) field = info;
  }
}

std::string family_name(const Operation& operation) {
  const std::string name = operation.name();
  return name.substr(0, name.find('.'));
}

std::string short_name(const Operation& operation) {
  return operation.name() + family_name(operation).size() + 1;
}

std::map<std::string, Family> families_of(const std::vector<const Operation*>& operations) {
  std::map<std::string, Family> families;
  for (const Operation* operation : operations) families[family_name(*operation)].push_back(operation);
  return families;
}

std::string joined(const std::vector<std::string>& pieces, std::string_view separator) {
  std::string text;
  for (const std::string& piece : pieces) text.append(&piece == pieces.data() ? "" : separator).append(piece);
  return text;
}

std::string plain_text(std::string_view text) {
  std::string plain(text);
  std::ranges::replace_if(
      plain, [](unsigned char c) { return c < ' '; }, ' ');
  std::ranges::replace(plain, '"', '\'');
  std::ranges::replace(plain, '\\', '/');
  return plain;
}

std::string wrapped(std::string_view text, std::string_view prefix, std::string_view hanging, bool is_code) {
  constexpr std::size_t kWidth = 110;
  std::istringstream words{std::string(text)};
  std::string lines, line;
  for (std::string word; words >> word;) {
    // A declaration breaks only between its parameters.
    for (std::string more; is_code && !word.ends_with(',') && words >> more;) word += " " + more;
    if (!line.empty() && line.size() + 1 + word.size() > kWidth) {
      lines += line + "\n";
      line = concat(prefix, hanging, word);
    } else {
      line += concat(line.empty() ? prefix : " ", word);
    }
  }
  return line.empty() ? lines : lines + line + "\n";
}

}  // namespace cukiln::kit
