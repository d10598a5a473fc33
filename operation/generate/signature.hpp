// The notation in which a description gives its functions' parameters. docs/operations.md explains it.
#pragma once

#include <cukiln/operation/generate.hpp>

namespace cukiln::kit {

/// `[Struct] name[: field][{members}][= literal]`
struct Parameter {
  std::string type;
  std::string name;
  std::string field;
  std::string literal;
  std::vector<Parameter> members;
};

/// `[name](parameters)[ -> results][; field = expression]...`
struct Signature {
  Signature(const Operation& of, std::string_view text);

  const Operation* operation;
  std::string name;
  std::vector<Parameter> parameters;
  std::string results;
  std::vector<std::pair<std::string, std::string>> expressions;
};

/// A tensor or a field of an operation, or neither.
struct Declared {
  Declared(const Operation& operation, std::string_view name);
  explicit operator bool() const { return tensor != nullptr || field != nullptr; }
  const char* doc() const { return tensor != nullptr ? tensor->doc : field->doc; }

  const TensorInfo* tensor = nullptr;
  const FieldInfo* field = nullptr;
};

std::string family_name(const Operation& operation);
std::string short_name(const Operation& operation);
std::string joined(const std::vector<std::string>& pieces, std::string_view separator = ", ");
/// On one line, and safe in a comment or between Python's quotes.
std::string plain_text(std::string_view text);
/// Breaks at spaces, and starts each line with `prefix`.
std::string wrapped(std::string_view text, std::string_view prefix, std::string_view hanging = {},
                    bool is_code = false);

/// The declarations of one operation's functions, for the reference.
std::string cpp_declarations(const Family& family, const Operation& operation);
std::string python_declarations(const Operation& operation);

}  // namespace cukiln::kit
