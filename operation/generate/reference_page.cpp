#include "operation/generate/signature.hpp"

namespace cukiln::kit {
namespace {

std::string table_row(const std::vector<std::string>& cells) {
  std::string row;
  for (const std::string& cell : cells) {
    row += "| ";
    for (const char c : plain_text(cell)) row += c == '|' || c == '<' ? concat('\\', c) : concat(c);
    row += " ";
  }
  return row + "|\n";
}

std::string tensor_table(const Operation& operation) {
  constexpr const char* kRoles[] = {"input", "output", "inout"};
  std::string text = "| Tensor | Role | Layout | Meaning |\n|---|---|---|---|\n";
  for (const TensorInfo* tensor : operation.tensors()) {
    std::string role = kRoles[static_cast<int>(tensor->role)], meaning = tensor->doc;
    if (tensor->presence != nullptr) {
      role += ", optional";
    } else if (tensor->is_optional()) {
      role += concat(tensor->is_list ? ", a list of " : ", if ", tensor->count.text());
    }
    for (const TensorInfo* other : operation.tensors()) {
      if (other->index < tensor->index && (tensor->in_place_with >> other->index & 1) != 0)
        meaning += concat(". May be ", other->name);
    }
    text += table_row({concat("`", tensor->name, "`"), role, tensor->layout_text(), meaning});
  }
  return text;
}

std::string setting_table(const Operation& operation) {
  constexpr const char* kRoles[] = {"from tensors", "option", "tunable"};
  std::string text = "| Setting | Kind | Accepts | Default | Meaning |\n|---|---|---|---|---|\n";
  for (const FieldInfo* field : operation.fields()) {
    const bool has_default = field->default_bits || field->unset_bits != 0;
    text += table_row({concat("`", field->name, "`"),
                       concat(kRoles[static_cast<int>(field->role)], field->per_call ? ", per call" : ""),
                       field->accepted_text(),
                       has_default       ? field->text(field->default_bits.value_or(field->unset_bits))
                       : field->optional ? "none"
                                         : "",
                       field->doc});
  }
  return text;
}

}  // namespace

std::string reference_page(const Family& family) {
  std::string text =
      concat("# Reference: ", family_name(*family.front()),
             "\n\nGenerated from the operations' descriptions. Tensors are packed unless they say otherwise, "
             "alignments are in bytes,\nand a manifest names the settings that are not per call.\n");
  for (const Operation* operation : family) {
    text += concat("\n## ", operation->name(), "\n\n", plain_text(operation->summary()), ".");
    for (const Capability needed : operation->needs()) text += concat(" It needs ", name_of(needed), ".");
    text += concat("\n\n```cpp\n", cpp_declarations(family, *operation), "```\n\n");
    if (const std::string python = python_declarations(*operation); !python.empty())
      text += concat("```python\n", python, "```\n\n");
    text += concat(tensor_table(*operation), "\n", setting_table(*operation));
  }
  return text;
}

}  // namespace cukiln::kit
