#include <cukiln/operation.hpp>

#include "tools/cli/command.hpp"
#include "tools/cli/output.hpp"

namespace cukiln::cli {
namespace {

using kit::FieldInfo;
using kit::Operation;
using kit::TensorInfo;

std::string role_of(const TensorInfo& tensor) {
  constexpr const char* names[] = {"input", "output", "inout"};
  return names[static_cast<int>(tensor.role)];
}

std::string meaning_of(const Operation& operation, const TensorInfo& tensor) {
  std::string text = tensor.doc;
  for (const TensorInfo* other : operation.tensors()) {
    if (other->index < tensor.index && (tensor.in_place_with >> other->index & 1) != 0)
      text += kit::concat("; may be ", other->name);
  }
  return text;
}

std::string kind_of(const FieldInfo& field) {
  if (field.role == kit::FieldRole::tunable) return "tunable";
  return field.per_call ? "per_call" : "fixed";
}

json::Object operation_json(const Operation& operation) {
  json::Array tensors;
  for (const TensorInfo* tensor : operation.tensors()) {
    tensors.push_back(json::Object{{"name", tensor->name},
                                   {"role", role_of(*tensor)},
                                   {"optional", tensor->is_optional()},
                                   {"layout", tensor->layout_text()},
                                   {"list", tensor->is_list},
                                   {"doc", tensor->doc}});
  }
  json::Array settings;
  for (const FieldInfo* field : operation.fields()) {
    json::Object setting{{"name", field->name},
                         {"kind", kind_of(*field)},
                         {"required", !field->optional && !field->default_bits},
                         {"accepts", field->accepted_text()},
                         {"doc", field->doc}};
    if (field->default_bits) setting["default"] = field->text(*field->default_bits);
    settings.push_back(std::move(setting));
  }
  return json::Object{{"name", operation.name()},
                      {"summary", operation.summary()},
                      {"tensors", std::move(tensors)},
                      {"settings", std::move(settings)}};
}

void print_operation(const Operation& operation) {
  print_line(detail::concat(operation.name(), ": ", operation.summary(), "\n"));
  Table tensors({"TENSOR", "ROLE", "MEANING", "LAYOUT"});
  for (const TensorInfo* tensor : operation.tensors()) {
    tensors.add({tensor->name,
                 detail::concat(role_of(*tensor), tensor->is_list ? " list" : "",
                                tensor->is_optional() ? ", optional" : ""),
                 meaning_of(operation, *tensor), tensor->layout_text()});
  }
  tensors.print();
  print_line("");
  Table settings({"SETTING", "KIND", "DEFAULT", "ACCEPTS", "MEANING"});
  for (const FieldInfo* field : operation.fields()) {
    const char* no_default = field->optional ? "none" : "-";
    settings.add({field->name, kind_of(*field),
                  field->default_bits ? field->text(*field->default_bits) : no_default,
                  field->accepted_text(), field->doc});
  }
  settings.print();
  print_line("\nIn a manifest: " + operation.manifest_entry(operation.usual()));
}

/// An operation's own name, a family such as "quant", or nothing for all.
std::vector<const Operation*> operations_named(const std::string& name) {
  std::vector<const Operation*> found;
  for (const Operation* operation : kit::operations()) {
    if (name.empty() || std::string_view(operation->name()).starts_with(name + "."))
      found.push_back(operation);
  }
  if (found.empty()) found.push_back(&kit::find_operation(name));
  return found;
}

int run_ops(Arguments& arguments) {
  const std::string& name = arguments.text("NAME", "", "An operation or a family");
  arguments.parse();
  const std::vector<const Operation*> found = operations_named(name);
  if (arguments.json()) {
    json::Array listed;
    for (const Operation* operation : found) listed.push_back(operation_json(*operation));
    print_json(json::Object{{"ops", std::move(listed)}});
  } else if (name == found.front()->name()) {
    print_operation(*found.front());
  } else {
    Table table({"OPERATION", "SUMMARY"});
    for (const Operation* operation : found) table.add({operation->name(), operation->summary()});
    table.print();
  }
  return exit_success;
}

const Command ops_command("ops", "List the operations, or describe one", run_ops);

}  // namespace
}  // namespace cukiln::cli
