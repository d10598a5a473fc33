// A specialisation as the JSON object of a manifest.
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/JSON.h>

#include "runtime/source/template_data.hpp"

namespace cukiln {
namespace {

std::string json_safe(const std::string& bytes) {
  return llvm::json::isUTF8(bytes) ? bytes : llvm::json::fixUTF8(bytes);
}

/// JSON cannot hold a Latin-1 comment or a cubin as a string, and a changed byte would change the key.
void write_contents(llvm::json::OStream& json, const std::string& name, const std::string& bytes) {
  if (llvm::json::isUTF8(bytes) && bytes.find('\0') == std::string::npos)
    return json.attribute(json_safe(name), bytes);
  json.attributeObject(json_safe(name), [&] { json.attribute("hex", llvm::toHex(bytes, true)); });
}

void write_list(llvm::json::OStream& json, llvm::StringRef name, const std::vector<std::string>& items) {
  if (items.empty()) return;
  json.attributeArray(name, [&] {
    for (const std::string& item : items) json.value(json_safe(item));
  });
}

/// All but its kernels and what it links.
void write_source(llvm::json::OStream& json, const Template::Data& data) {
  const source::File& main = data.tree.source();
  std::map<std::string, source::TextPtr> headers = data.tree.memory();
  if (!data.scan.reaches_source && !main.on_disk) headers.erase(main.path);
  std::vector<std::string> folders;
  for (const source::FileTree::Folder& folder : data.tree.folders()) folders.push_back(folder.path);
  std::vector<std::string> options = data.flags.options;
  for (const std::string& name : data.flags.pre_includes) options.push_back("--pre-include=" + name);

  json.attribute(main.on_disk ? "source" : "name", json_safe(main.path));
  write_list(json, "include_dirs", folders);
  write_list(json, "defines", data.flags.defines);
  write_list(json, "options", options);
  if (data.compiler == Compiler::nvcc) json.attribute("compiler", "nvcc");
  if (!main.on_disk) write_contents(json, "text", main.text->bytes);
  if (headers.empty()) return;
  write_list(json, "header_dirs", data.flags.include_dirs);
  json.attributeObject("headers", [&] {
    for (const auto& [name, text] : headers) write_contents(json, name, text->bytes);
  });
}

}  // namespace

std::string Specialization::manifest_entry() const {
  if (!manifest_entry_.empty()) return manifest_entry_;
  const Template::Data& data = source_.data();
  std::string text;
  llvm::raw_string_ostream stream(text);
  llvm::json::OStream json(stream);
  json.object([&] {
    json.attribute("kernel", json_safe(instantiation_));
    write_source(json, data);
    write_list(json, "kernels", data.kernels);
    if (data.link.empty()) return;
    json.attributeArray("link", [&] {
      for (const Template& other : data.link) json.object([&] { write_source(json, other.data()); });
    });
  });
  return text;
}

}  // namespace cukiln
