// A specialisation as the JSON object of a manifest.
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/JSON.h>

#include "runtime/source/template_data.hpp"

namespace cukiln {

std::string Specialization::manifest_entry() const {
  if (!manifest_entry_.empty()) return manifest_entry_;
  using Kind = source::Location::Kind;
  const Template::Data& data = source_.data();
  const source::File& main = data.files.front();

  std::string text;
  llvm::raw_string_ostream stream(text);
  llvm::json::OStream json(stream);
  const auto utf8 = [](const std::string& bytes) {
    return llvm::json::isUTF8(bytes) ? bytes : llvm::json::fixUTF8(bytes);
  };
  // JSON cannot hold a Latin-1 comment as a string, and a changed byte would change the key.
  const auto contents = [&](const std::string& name, const std::string& bytes) {
    if (llvm::json::isUTF8(bytes)) return json.attribute(utf8(name), bytes);
    json.attributeObject(utf8(name), [&] { json.attribute("hex", llvm::toHex(bytes, true)); });
  };
  const auto list = [&](llvm::StringRef name, const std::vector<std::string>& items) {
    if (items.empty()) return;
    json.attributeArray(name, [&] {
      for (const std::string& item : items) json.value(utf8(item));
    });
  };
  const auto in_memory = [&](const source::File& file) {
    return &file != &main && file.location.kind == Kind::memory;
  };

  std::vector<std::string> folders = data.folders;
  folders.insert(folders.end(), data.toolkit_dirs.begin(), data.toolkit_dirs.end());
  std::vector<std::string> options = data.flags.options;
  for (const std::string& name : data.flags.pre_includes) options.push_back("--pre-include=" + name);

  json.object([&] {
    json.attribute(main.location.kind == Kind::disk ? "source" : "name", utf8(main.location.path));
    json.attribute("kernel", utf8(instantiation_));
    list("include_dirs", folders);
    list("defines", data.flags.defines);
    list("options", options);
    if (main.location.kind != Kind::disk) contents("text", main.text);
    if (llvm::none_of(data.files, in_memory)) return;
    list("header_dirs", data.flags.include_dirs);
    json.attributeObject("headers", [&] {
      for (const source::File& file : data.files) {
        if (in_memory(file)) contents(file.location.path, file.text);
      }
    });
  });
  return text;
}

}  // namespace cukiln
