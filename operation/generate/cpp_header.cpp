// A family's typed C++ functions, with the structs and enums that they take.
#include <set>

#include "operation/generate/signature.hpp"

namespace cukiln::kit {
namespace {

std::string enum_of(const FieldInfo& field) { return field.enum_name.substr(field.enum_name.rfind(':') + 1); }

std::string cpp_value(const FieldInfo& field, std::int64_t bits) {
  const std::string text = field.text(bits);
  switch (field.type) {
    case FieldType::choice:
      return concat(enum_of(field), "::", field.enumerators.at(bits));
    case FieldType::dtype:
      return concat("::cukiln::DType::", text == "bool" ? "boolean" : text);
    case FieldType::pair:
      return concat("{", from_bits<Pair>(bits)[0], ", ", from_bits<Pair>(bits)[1], "}");
    default:
      return text.ends_with("inf") ? concat(text[0] == '-' ? "-" : "", "__builtin_inf()") : text;
  }
}

std::string cpp_type(const Declared& declared, const Parameter& as) {
  if (declared.tensor != nullptr) return declared.tensor->is_list ? "TensorList" : "TensorView";
  constexpr const char* kTypes[] = {
      "std::int64_t", "double", "bool", "", "DType", "std::array<std::int32_t, 2>"};
  const FieldInfo& field = *declared.field;
  const std::string type =
      field.type == FieldType::choice ? enum_of(field) : kTypes[static_cast<int>(field.type)];
  return field.optional && as.literal.empty() ? concat("std::optional<", type, ">") : type;
}

std::string member_declaration(const Declared& declared, const Parameter& member) {
  std::string value = member.literal;
  if (const FieldInfo* field = declared.field; value.empty() && field != nullptr && !field->optional) {
    if (const auto bits = field->default_bits ? field->default_bits : field->usual_bits)
      value = cpp_value(*field, *bits);
  }
  return concat("  ", cpp_type(declared, member), " ", member.name, " = ", value.empty() ? "{}" : value,
                ";\n");
}

std::string camel_case(std::string_view name) {
  std::string text;
  for (std::size_t at = 0; at < name.size(); ++at) {
    if (name[at] != '_')
      text += at == 0 || name[at - 1] == '_' ? static_cast<char>(std::toupper(name[at])) : name[at];
  }
  return text;
}

/// Inputs, a struct of the options and optional inputs, and results.
std::vector<std::string> usual_signatures(const Operation& operation) {
  std::vector<std::string> parameters, options, results;
  for (const FieldInfo* field : operation.fields()) {
    if (field->role == FieldRole::option && !field->is_shown_by_result) options.emplace_back(field->name);
  }
  for (const TensorInfo* tensor : operation.tensors()) {
    const bool is_result = tensor->role == TensorRole::output;
    (is_result ? results : tensor->presence != nullptr ? options : parameters).emplace_back(tensor->name);
  }
  if (!options.empty())
    parameters.push_back(concat(camel_case(short_name(operation)), "Options options{", joined(options), "}"));
  parameters.insert(parameters.end(), results.begin(), results.end());
  return {concat("(", joined(parameters), ", workspace = {})"),
          concat("*_workspace_bytes(", joined(parameters), ")")};
}

class Header {
 public:
  explicit Header(const Family& family) {
    for (const Operation* operation : family) {
      const auto& own = operation->cpp_signatures();
      for (const std::string& text : own.empty() ? usual_signatures(*operation) : own)
        find_structs(signatures_.emplace_back(*operation, text).parameters);
    }
    for (const Signature& signature : signatures_) {
      for (const Parameter& parameter : signature.parameters) learn_members(*signature.operation, parameter);
    }
  }

  const std::vector<Signature>& signatures() const { return signatures_; }

  /// The structs that it takes and that are not in `written`, and the function.
  std::string text_of(const Signature& signature, std::set<std::string>& written, bool with_body) const {
    const Operation& operation = *signature.operation;
    std::string text;
    std::vector<std::string> parameters;
    const bool allocates = !signature.results.empty(), measures = signature.name.ends_with("workspace_bytes");
    if (!allocates) parameters = {"Runtime& runtime", "Stream stream"};
    for (const Parameter& parameter : signature.parameters) {
      if (!parameter.type.empty()) text += struct_text(parameter.type, written, with_body);
      parameters.push_back(parameter_declaration(operation, parameter));
    }
    if (allocates) text += struct_text(signature.results, written, with_body);
    if (with_body) {
      const char* purpose = allocates ? "Allocates the results of " : "The workspace for a call of ";
      text += wrapped(allocates || measures ? concat(purpose, operation.name(), ". Addresses are not used.")
                                            : plain_text(concat(operation.summary(), ".")),
                      "/// ");
    }
    const std::string head = concat(allocates  ? signature.results
                                    : measures ? "std::size_t"
                                               : "void",
                                    " ", signature.name, "(", joined(parameters), ")");
    if (!with_body) return text + wrapped(head + ";", "", "    ", true);
    return concat(text, wrapped(concat("inline ", head, " {"), "", "    ", true),
                  body(signature, allocates, measures), "}\n\n");
  }

 private:
  using Bound = std::vector<std::pair<std::string, std::string>>;
  struct Member {
    std::string declaration, doc;
  };

  /// The mention that lists the most members defines a struct.
  void find_structs(const std::vector<Parameter>& parameters) {
    for (const Parameter& parameter : parameters) {
      if (parameter.type.empty()) continue;
      if (parameter.members.size() > structs_[parameter.type].size())
        structs_[parameter.type] = parameter.members;
      find_structs(parameter.members);
    }
  }

  const std::vector<Parameter>& members_of(const Parameter& parameter) const {
    return parameter.members.empty() ? structs_.at(parameter.type) : parameter.members;
  }

  void learn_members(const Operation& operation, const Parameter& parameter) {
    if (parameter.type.empty()) return;
    operation.require(!members_of(parameter).empty(), "no signature lists the members of ", parameter.type);
    for (const Parameter& member : members_of(parameter)) {
      learn_members(operation, member);
      const Declared declared(operation, member.field);
      if (!declared || !member.type.empty()) continue;
      const Member found{member_declaration(declared, member), declared.doc()};
      const Member& known = members_.try_emplace({parameter.type, member.name}, found).first->second;
      operation.require(known.declaration == found.declaration, parameter.type, "::", member.name,
                        " has another type or default in another operation");
    }
  }

  std::string struct_text(const std::string& type, std::set<std::string>& written, bool with_docs) const {
    if (!written.insert(type).second) return {};
    require(structs_.contains(type), "no signature lists the members of ", type);
    std::string before, text = concat("struct ", type, " {\n");
    for (const Parameter& member : structs_.at(type)) {
      if (!member.type.empty()) {
        before += struct_text(member.type, written, with_docs);
        text += concat("  ", member.type, " ", member.name, " = {};\n");
        continue;
      }
      const auto known = members_.find({type, member.name});
      require(known != members_.end(), "no operation declares ", member.field, ", a member of ", type);
      if (with_docs) text += wrapped(plain_text(known->second.doc), "  /// ");
      text += known->second.declaration;
    }
    return concat(before, text, with_docs ? "};\n\n" : "};\n");
  }

  static std::string parameter_declaration(const Operation& operation, const Parameter& parameter) {
    std::string type = parameter.type;
    if (parameter.name == "workspace" || parameter.name == "allocate") {
      type = camel_case(parameter.name);
    } else if (type.empty()) {
      const Declared declared(operation, parameter.field);
      operation.require(static_cast<bool>(declared), "a signature names '", parameter.field,
                        "', which is not declared");
      type = cpp_type(declared, parameter);
    }
    const bool is_large = !parameter.type.empty() || type == "TensorView" || type == "Allocate";
    return concat(is_large ? concat("const ", type, "&") : type, " ", parameter.name,
                  parameter.literal.empty() ? "" : " = " + parameter.literal);
  }

  /// A listed member that the operation lacks is passed, and so refused. One that is not listed is ignored.
  void bind(const Operation& operation, const Parameter& parameter, const std::string& path,
            Bound& bound) const {
    if (parameter.type.empty()) {
      if (path != "workspace" && path != "allocate") bound.emplace_back(parameter.field, path);
      return;
    }
    for (const Parameter& member : members_of(parameter)) {
      if (!parameter.members.empty() || !member.type.empty() || Declared(operation, member.field))
        bind(operation, member, concat(path, ".", member.name), bound);
    }
  }

  std::string body(const Signature& signature, bool allocates, bool measures) const {
    const Operation& operation = *signature.operation;
    Bound bound;
    for (const Parameter& parameter : signature.parameters) bind(operation, parameter, parameter.name, bound);
    for (const auto& expression : signature.expressions) {
      std::erase_if(bound, [&](const auto& one) { return one.first == expression.first; });
      bound.push_back(expression);
    }
    std::vector<std::string> names, values, results;
    for (const auto& [field, value] : bound) {
      names.push_back(concat('"', field, '"'));
      values.push_back(value);
    }
    const auto statement = [](const auto&... pieces) {
      return wrapped(concat(pieces..., ";"), "  ", "    ", true);
    };
    const std::string binding =
        statement("static const kit::Binding binding_(\"", operation.name(), "\", {", joined(names), "})");
    const std::string arguments = concat("{", joined(values), "}");
    if (measures)
      return binding + statement("return binding_.workspace_bytes(runtime, stream, ", arguments, ")");
    if (!allocates) {
      const bool has_workspace = std::ranges::count(signature.parameters, "workspace", &Parameter::name) != 0;
      return binding +
             statement("binding_.run(runtime, stream, ", arguments, has_workspace ? ", workspace)" : ")");
    }
    bound.clear();
    bind(operation, {.type = signature.results}, "results_", bound);
    for (const auto& [field, value] : bound) results.push_back(concat("{\"", field, "\", &", value, "}"));
    return concat(binding, statement(signature.results, " results_"),
                  statement("binding_.allocate(", arguments, ", allocate, {", joined(results), "})"),
                  statement("return results_"));
  }

  std::vector<Signature> signatures_;
  std::map<std::string, std::vector<Parameter>> structs_;
  std::map<std::pair<std::string, std::string>, Member> members_;
};

/// Those of an unnamed namespace, which no other file can see.
std::string local_enums(const Family& family) {
  std::map<std::string, std::vector<std::string>> found;
  for (const Operation* operation : family) {
    for (const FieldInfo* field : operation->fields()) {
      if (field->role != FieldRole::option || field->enum_name.find_first_of("<({") == std::string::npos)
        continue;
      operation->require(
          found.try_emplace(enum_of(*field), field->enumerators).first->second == field->enumerators,
          "another operation has another enum ", enum_of(*field));
    }
  }
  std::string text;
  for (const auto& [name, enumerators] : found)
    text += concat("enum class ", name, " { ", joined(enumerators), " };\n\n");
  return text;
}

}  // namespace

std::string cpp_header(const Family& family, const std::string& folder, const std::string& outer) {
  const std::string name = family_name(*family.front());
  const std::string space = outer.empty() ? name : concat(outer, "::", name);
  const auto if_there = [&](const char* file) {
    const std::string header = concat("<", folder, "/", name, "/", file, ">");
    return concat("#if __has_include(", header, ")\n#include ", header, "\n#endif\n");
  };
  std::string text = concat("// Generated from the descriptions of the ", name,
                            " operations. `cukiln ops NAME` gives each tensor's layout.\n#pragma once\n\n"
                            "#include <cukiln/operation/binding.hpp>\n",
                            if_there("types.hpp"), "\nnamespace ", space, " {\n\n");
  if (outer != "cukiln") {
    text += "namespace kit = ::cukiln::kit;\n";
    for (const char* used :
         {"Allocate", "DType", "Runtime", "Stream", "TensorList", "TensorView", "Workspace"})
      text += concat("using ::cukiln::", used, ";\n");
    text += "\n";
  }
  text += local_enums(family);
  const Header header(family);
  std::set<std::string> written;
  for (const Signature& signature : header.signatures()) text += header.text_of(signature, written, true);
  return concat(text, "}  // namespace ", space, "\n\n", if_there("helpers.hpp"));
}

std::string cpp_declarations(const Family& family, const Operation& operation) {
  const Header header(family);
  std::set<std::string> written;
  std::string text;
  for (const Signature& signature : header.signatures()) {
    const std::string one = header.text_of(signature, written, false);
    if (signature.operation == &operation) text += one;
  }
  return text;
}

}  // namespace cukiln::kit
