// A family's Python functions and their stubs. They are plain Python, so that torch.compile can follow them.
#include <regex>

#include "operation/generate/signature.hpp"

namespace cukiln::kit {
namespace {

std::string python_value(const FieldInfo& field, std::int64_t bits) {
  const std::string text = field.text(bits);
  switch (field.type) {
    case FieldType::flag:
      return bits != 0 ? "True" : "False";
    case FieldType::pair:
      return concat("(", from_bits<Pair>(bits)[0], ", ", from_bits<Pair>(bits)[1], ")");
    case FieldType::real:
      return text.ends_with("inf") ? concat("float(\"", text, "\")") : text;
    default:
      return field.json(bits);
  }
}

/// One function: its parameters, and the expression that it passes for each of the operation's arguments.
class Function {
 public:
  explicit Function(Signature signature)
      : signature_(std::move(signature)), operation_(*signature_.operation) {
    for (const TensorInfo* tensor : operation_.tensors()) {
      if (tensor->role == TensorRole::output) outputs_.push_back(tensor);
    }
    bool is_keyword = false;
    for (const Parameter& parameter : signature_.parameters) {
      parameter.name == "*" ? static_cast<void>(is_keyword = true) : add(parameter, is_keyword);
    }
    for (const auto& [field, expression] : signature_.expressions) passed_[field] = expression;
    for (const FieldInfo* field : operation_.fields()) {
      if (field->role == FieldRole::option) add_if_missing(field->name);
    }
    for (const TensorInfo* tensor : operation_.tensors()) {
      const bool is_returned = std::regex_search(results(), std::regex(concat("\\b", tensor->name, "\\b")));
      if (tensor->role != TensorRole::output || is_returned) add_if_missing(tensor->name);
    }
    keywords_.push_back(
        {"workspace", "Tensor | None", "None", "Scratch memory, if it is not to be allocated"});
    keywords_.push_back({"stream", "object", "None", "In place of the current one"});
    passed_.insert({{"workspace", "workspace"}, {"stream", "stream"}});
    // Python allows no default before a parameter that has none.
    bool is_required = false;
    for (auto shown = positional_.rbegin(); shown != positional_.rend(); ++shown) {
      if (is_required) shown->value.clear();
      is_required = shown->value.empty();
    }
  }

  const std::string& name() const { return signature_.name; }

  std::string head(bool with_types) const {
    std::vector<std::string> parameters;
    for (const auto* list : {&positional_, &keywords_}) {
      if (list == &keywords_) parameters.emplace_back("*");
      for (const Shown& shown : *list) {
        parameters.push_back(concat(shown.name, with_types ? ": " + shown.type : "",
                                    shown.value.empty() ? ""
                                    : with_types        ? " = "
                                                        : "=",
                                    shown.value));
      }
    }
    if (!with_types) return concat(name(), "(", joined(parameters), ") -> ", results());
    return concat("def ", name(), "(\n    ", joined(parameters, ",\n    "), ",\n) -> ", result_type(), ":\n",
                  docstring());
  }

  std::string definition() const {
    std::vector<std::string> names, values, outputs;
    for (const auto& [field, value] : passed_) {
      names.push_back(concat('"', field, '"'));
      values.push_back(value);
    }
    for (const TensorInfo* output : outputs_) outputs.emplace_back(output->name);
    const std::string quoted = concat('"', operation_.name(), '"'), runner = "_run_" + name(),
                      listed = "_names_" + name();
    return concat(listed, " = (", joined(names), ")\n", runner, " = _native.Operation(", quoted,
                  ").positional(", listed, ").run\n\n\n", head(true), unpacking_, "    _arguments = (",
                  joined(values), ")\n", "    _results = None if _calls.is_traced() else ", runner,
                  "(_arguments)\n", "    if _results is None:\n        _results = _calls.dispatch(", quoted,
                  ", ", listed, ", _arguments)\n",
                  outputs.empty() ? "" : concat("    [", joined(outputs), "] = _results\n"), "    return ",
                  results(), "\n");
  }

 private:
  struct Shown {
    std::string name, type, value, doc;
  };

  void add_if_missing(const char* field) {
    if (!passed_.contains(field)) add({.name = field, .field = field}, true);
  }

  void add(const Parameter& parameter, bool is_keyword) {
    // `x+x_sf` takes a tensor, or a pair of both.
    const std::size_t plus = parameter.field.find('+');
    const std::string field = parameter.field.substr(0, plus);
    const Declared declared(operation_, field);
    operation_.require(static_cast<bool>(declared), "a signature names '", field, "', which is not declared");
    Shown shown{parameter.name.substr(0, parameter.name.find('+')), "Tensor", "", declared.doc()};
    if (const TensorInfo* tensor = declared.tensor) {
      if (tensor->is_list) shown.type = "Sequence[Tensor]";
      if (tensor->is_optional() || tensor->role == TensorRole::output) shown.value = "None";
      shown.doc += concat(": ", tensor->layout_text());
    } else {
      constexpr const char* kTypes[] = {
          "int", "float", "bool", "str", "torch.dtype | str", "tuple[int, int]"};
      const FieldInfo& option = *declared.field;
      shown.type = kTypes[static_cast<int>(option.type)];
      if (option.default_bits) shown.value = python_value(option, *option.default_bits);
      if (option.optional || option.is_shown_by_result) shown.value = "None";
      if (option.type != FieldType::flag) shown.doc += concat(": ", option.accepted_text());
    }
    if (shown.value == "None") shown.type += " | None";
    if (!parameter.literal.empty()) shown.value = parameter.literal;
    if (!parameter.type.empty()) shown.type = parameter.type;
    passed_[field] = shown.name;
    if (parameter.literal == "...") {
      shown.value.clear();
      shown.type.resize(std::min(shown.type.find(" | None"), shown.type.size()));
      passed_[field] =
          concat("_calls.required(\"", operation_.name(), "\", \"", shown.name, "\", ", shown.name, ")");
    }
    if (plus != std::string::npos) {
      const std::string second = operation_.tensor(parameter.field.substr(plus + 1)).name;
      unpacking_ +=
          concat("    ", second, " = None\n    if isinstance(", shown.name, ", _calls.PAIRS):\n        ",
                 shown.name, ", ", second, " = _calls.pair(\"", operation_.name(), "\", ", shown.name, ")\n");
      passed_[second] = second;
      shown.type += " | tuple[Tensor, Tensor]";
      shown.doc += concat("; or a pair of that and ", second);
    }
    (is_keyword ? keywords_ : positional_).push_back(std::move(shown));
  }

  std::string results() const {
    if (!signature_.results.empty()) return signature_.results.substr(0, signature_.results.find(" as "));
    std::vector<std::string> names;
    for (const TensorInfo* output : outputs_) names.emplace_back(output->name);
    return names.empty() ? "None" : joined(names);
  }

  std::string result_type() const {
    if (const std::size_t as = signature_.results.find(" as "); as != std::string::npos)
      return signature_.results.substr(as + 4);
    std::string type = std::regex_replace(results(), std::regex(R"(\((.*?)\))"), "tuple[$1]");
    for (const TensorInfo* output : outputs_) {
      const bool may_be_none = signature_.results.empty() && output->is_optional();
      type = std::regex_replace(
          type, std::regex(concat("\\b", output->name, "\\b")),
          concat(output->is_list ? "Sequence[Tensor]" : "Tensor", may_be_none ? " | None" : ""));
    }
    return type.find(',') == std::string::npos ? type : concat("tuple[", type, "]");
  }

  std::string docstring() const {
    std::string text = wrapped(concat(R"(""")", plain_text(operation_.summary()), "."), "    ") + "\n";
    for (const auto* list : {&positional_, &keywords_}) {
      for (const Shown& shown : *list)
        text += wrapped(plain_text(concat(shown.name, " -- ", shown.doc)), "    ", "    ");
    }
    return concat(text, "\n    Returns ", results(), ".\n    \"\"\"\n");
  }

  Signature signature_;
  const Operation& operation_;
  std::vector<const TensorInfo*> outputs_;
  std::vector<Shown> positional_, keywords_;
  std::map<std::string, std::string> passed_;
  std::string unpacking_;
};

/// What a call cannot do without is positional.
std::string usual_signature(const Operation& operation) {
  std::vector<std::string> names;
  for (const TensorInfo* tensor : operation.tensors()) {
    if (tensor->role != TensorRole::output && !tensor->is_optional()) names.emplace_back(tensor->name);
  }
  for (const FieldInfo* field : operation.fields()) {
    if (field->role == FieldRole::option && !field->optional && !field->default_bits)
      names.emplace_back(field->name);
  }
  return concat("(", joined(names), ")");
}

std::vector<Function> functions_of(const Family& family) {
  std::vector<Function> functions;
  for (const Operation* operation : family) {
    const auto& own = operation->python_signatures();
    for (const std::string& text : own.empty() ? std::vector{usual_signature(*operation)} : own)
      functions.emplace_back(Signature(*operation, text));
  }
  return functions;
}

std::string module_text(const Family& family, std::string_view imports, bool is_stub) {
  std::vector<std::string> exported;
  std::string functions;
  for (const Function& function : functions_of(family)) {
    if (!function.name().starts_with('_')) exported.push_back(concat('"', function.name(), '"'));
    functions += concat("\n\n", is_stub ? function.head(true) : function.definition());
  }
  return concat(R"("""Generated from the descriptions of the )", family_name(*family.front()),
                " operations.\"\"\"\n\n", imports, "\n__all__", exported.empty() ? ": list[str]" : "", " = [",
                joined(exported), "]\n", functions);
}

}  // namespace

std::string python_module(const Family& family, const std::string& library) {
  std::string imports = "from __future__ import annotations\n\nfrom cukiln import _calls, _native\n";
  if (!library.empty()) {
    imports += "\n_calls.load_beside(__file__, b\"";
    for (const unsigned char byte : library) {
      constexpr const char* kDigits = "0123456789abcdef";
      const bool is_plain = byte >= ' ' && byte < 127 && byte != '"' && byte != '\\';
      imports += is_plain ? std::string(1, static_cast<char>(byte))
                          : concat("\\x", kDigits[byte / 16], kDigits[byte % 16]);
    }
    imports += "\")\n";
  }
  return module_text(family, imports, false);
}

std::string python_stub(const Family& family) {
  return module_text(family,
                     "from collections.abc import Sequence\nfrom typing import Any as Any\n\nimport "
                     "torch\nfrom torch import Tensor\n",
                     true);
}

std::string python_declarations(const Operation& operation) {
  std::string text;
  for (const Function& function : functions_of({&operation})) {
    if (!function.name().starts_with('_')) text += wrapped(function.head(false), "", "    ");
  }
  return text;
}

}  // namespace cukiln::kit
