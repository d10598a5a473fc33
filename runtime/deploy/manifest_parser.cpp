#include <llvm/ADT/StringExtras.h>

#include <charconv>
#include <cukiln/detail/text.hpp>

#include "runtime/deploy/manifest.hpp"
#include "support/limits.hpp"

namespace cukiln {
namespace {

namespace json = llvm::json;
using detail::concat;

class ManifestParser {
 public:
  ManifestParser(const JsonDocument& document, const ManifestOptions& options, bool one_target_each)
      : document_(document), options_(options), one_target_each_(one_target_each) {}

  std::vector<ManifestEntry> run() {
    const json::Object& root = object(document_.root(), "");
    refuse_unknown(root, "", {"archs", "kernels", "comment", "$schema"});
    const std::vector<Target> written = targets(root, "");
    const json::Array* kernels = root.getArray("kernels");
    if (kernels == nullptr)
      document_.fail(root.get("kernels") != nullptr ? "kernels" : "",
                     "expected \"kernels\", a list of objects");

    std::vector<ManifestEntry> entries;
    for (const json::Value& item : *kernels) {
      ManifestEntry entry{.place = concat("kernels[", entries.size(), "]")};
      const json::Object& fields = object(item, entry.place);
      entry.targets = targets_of(fields, entry.place, options_.targets.empty() ? written : options_.targets);
      if (one_target_each_ && !entry.targets.empty()) entry.targets = {entry.targets.front()};
      fields.get("op") != nullptr ? read_operation(fields, entry) : read_template(fields, entry);
      count(entry);
      entries.push_back(std::move(entry));
    }
    return entries;
  }

 private:
  static std::string inside(const std::string& place, llvm::StringRef key) {
    return concat(place, place.empty() ? "" : ".", key.str());
  }

  const json::Object& object(const json::Value& value, const std::string& place) const {
    if (value.getAsObject() == nullptr) document_.fail(place, "expected an object");
    return *value.getAsObject();
  }

  void refuse_unknown(const json::Object& fields, const std::string& place,
                      const std::vector<std::string>& known) const {
    for (const auto& field : fields) {
      const std::string name = field.first.str();
      if (llvm::is_contained(known, name)) continue;
      document_.fail(inside(place, name), concat("unknown field '", name, "'", suggestion(name, known),
                                                 " The fields are ", llvm::join(known, ", ")));
    }
  }

  /// A template's fields take only strings; an operation's take numbers and booleans too.
  std::string scalar(const json::Value& value, const std::string& place, bool any_scalar) const {
    if (const auto text = value.getAsString()) {
      if (text->contains('\0')) document_.fail(place, "a string holds a zero byte");
      return text->str();
    }
    if (!any_scalar) document_.fail(place, "expected a string or a list of them");
    if (const auto flag = value.getAsBoolean()) return *flag ? "true" : "false";
    if (const auto integer = value.getAsInteger()) return std::to_string(*integer);
    const auto number = value.getAsNumber();
    if (!number) document_.fail(place, "expected a number, a string, true or false, or a list of them");
    char digits[32];
    return {digits, std::to_chars(digits, std::end(digits), *number).ptr};
  }

  ManifestEntry::Value items(const json::Value& value, const std::string& place, bool any_scalar) const {
    if (value.getAsArray() == nullptr) return {scalar(value, place, any_scalar)};
    ManifestEntry::Value texts;
    for (const json::Value& item : *value.getAsArray()) texts.push_back(scalar(item, place, any_scalar));
    return texts;
  }

  /// A list stands for each of its items; for a field that is a list itself, only a list of lists does.
  void add_field(const json::Object& fields, const std::string& name, bool is_list,
                 ManifestEntry& entry) const {
    const json::Value* value = fields.get(name);
    if (value == nullptr || value->kind() == json::Value::Null) return;
    const std::string place = inside(entry.place, name);
    const bool any_scalar = !entry.operation.empty();
    const json::Array* list = value->getAsArray();
    const auto nested = [](const json::Value& item) { return item.getAsArray() != nullptr; };
    ManifestEntry::Field field{name};
    if (list == nullptr || (is_list && llvm::none_of(*list, nested))) {
      field.values.push_back(items(*value, place, any_scalar));
    } else {
      if (list->empty()) document_.fail(place, "an empty list stands for no kernel; give a value");
      if (is_list && !llvm::all_of(*list, nested))
        document_.fail(place, "expected a list, or a list of lists");
      for (const json::Value& item : *list) {
        field.values.push_back(is_list ? items(item, place, any_scalar)
                                       : ManifestEntry::Value{scalar(item, place, any_scalar)});
      }
    }
    entry.fields.push_back(std::move(field));
  }

  std::vector<Target> targets(const json::Object& fields, const std::string& place) const {
    std::vector<Target> result;
    if (const json::Value* value = fields.get("archs")) {
      for (const std::string& name : items(*value, inside(place, "archs"), false)) {
        try {
          result.push_back(Target::parse(name));
        } catch (const Error& error) {
          document_.fail(
              inside(place, "archs"),
              error.what() + suggestion(name, {"sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_120a"}));
        }
      }
    }
    return result;
  }

  std::vector<Target> targets_of(const json::Object& fields, const std::string& place,
                                 const std::vector<Target>& inherited) const {
    std::vector<Target> own = targets(fields, place);
    if (own.empty() && inherited.empty())
      document_.fail(place, R"(no architecture is named; add one, as in "archs": ["sm_90a"])");
    if (own.empty()) return inherited;
    if (!options_.targets.empty())
      std::erase_if(own, [&](Target target) { return !llvm::is_contained(options_.targets, target); });
    return own;
  }

  void read_operation(const json::Object& fields, ManifestEntry& entry) const {
    const std::string place = inside(entry.place, "op");
    if (!fields.getString("op")) document_.fail(place, "expected the name of one operation");
    entry.operation = fields.getString("op")->str();
    if (options_.catalogue == nullptr)
      document_.fail(place, "an operation needs a catalogue, such as cukiln::ops::catalogue()");
    const std::vector<std::string> names = options_.catalogue->operation_names();
    if (!llvm::is_contained(names, entry.operation)) {
      document_.fail(place,
                     concat("unknown operation '", entry.operation, "'", suggestion(entry.operation, names)));
    }
    const std::vector<Catalogue::Setting> settings = options_.catalogue->settings_of(entry.operation);
    std::vector<std::string> known{"op", "archs", "comment"};
    for (const Catalogue::Setting& setting : settings) known.push_back(setting.name);
    refuse_unknown(fields, entry.place, known);
    for (const Catalogue::Setting& setting : settings)
      add_field(fields, setting.name, setting.is_list, entry);
  }

  /// A string, or {"hex": ...} for bytes that are not UTF-8.
  std::string file_contents(const json::Value& value, const std::string& place) const {
    if (const auto text = value.getAsString()) return text->str();
    const json::Object* wrapper = value.getAsObject();
    std::string bytes;
    if (wrapper == nullptr || !wrapper->getString("hex") ||
        !llvm::tryGetFromHex(*wrapper->getString("hex"), bytes)) {
      document_.fail(place, "expected the contents of a file, as a string");
    }
    return bytes;
  }

  /// What a template and a source that it links have in common.
  void read_source(const json::Object& fields, ManifestEntry& entry,
                   std::vector<std::string> also_known) const {
    also_known.insert(also_known.end(), {"source", "include_dirs", "defines", "options", "text", "name",
                                         "headers", "header_dirs", "compiler", "comment"});
    refuse_unknown(fields, entry.place, also_known);
    for (const char* name : {"source", "name"}) add_field(fields, name, false, entry);
    const bool has_source = !entry.fields.empty() && entry.fields.front().name == "source";
    const json::Value* text = fields.get("text");
    if (has_source == (text != nullptr))
      document_.fail(entry.place, R"(expected exactly one of "op", "source" and "text")");
    if (text != nullptr)
      entry.fields.push_back({"text", {{file_contents(*text, inside(entry.place, "text"))}}});
    for (const char* name : {"include_dirs", "header_dirs", "defines", "options"})
      add_field(fields, name, true, entry);
    if (const json::Value* headers = fields.get("headers")) {
      const std::string place = inside(entry.place, "headers");
      for (const auto& [name, contents] : object(*headers, place))
        entry.headers[name.str()] = file_contents(contents, place);
    }
    if (const json::Value* compiler = fields.get("compiler")) {
      if (*compiler != "nvrtc" && *compiler != "nvcc")
        document_.fail(inside(entry.place, "compiler"), R"(expected "nvrtc" or "nvcc")");
      entry.compiler = *compiler == "nvcc" ? Compiler::nvcc : Compiler::nvrtc;
    }
  }

  void read_template(const json::Object& fields, ManifestEntry& entry) const {
    read_source(fields, entry, {"op", "kernel", "kernels", "link", "archs"});
    if (const json::Value* together = fields.get("kernels"))
      entry.compiled_together = items(*together, inside(entry.place, "kernels"), false);
    if (const json::Value* kernel = fields.get("kernel"))
      entry.kernels = items(*kernel, inside(entry.place, "kernel"), false);
    // All of those are one variant.
    if (entry.kernels.empty() && !entry.compiled_together.empty())
      entry.kernels = {entry.compiled_together.front()};
    if (entry.kernels.empty())
      document_.fail(entry.place, R"(expected "kernel", such as "scale<float, 128>")");

    const json::Value* link = fields.get("link");
    if (link == nullptr) return;
    if (link->getAsArray() == nullptr)
      document_.fail(inside(entry.place, "link"), R"(expected a list such as [{"source": "hook.cu"}])");
    for (const json::Value& item : *link->getAsArray()) {
      ManifestEntry other{.place = concat(entry.place, ".link[", entry.link.size(), "]")};
      read_source(object(item, other.place), other, {});
      if (llvm::any_of(other.fields, [](const auto& field) { return field.values.size() != 1; }))
        document_.fail(other.place, "a linked source cannot sweep; give each of its fields one value");
      entry.link.push_back(std::move(other));
    }
  }

  /// Checks each product as it grows, so that none can overflow.
  void count(ManifestEntry& entry) {
    const auto checked = [&](std::size_t variants) {
      if (variants > limits::manifest_variants) {
        detail::fail(ErrorCode::limit_exceeded, document_.describe(entry.place),
                     ": the manifest expands to over the limit of ", limits::manifest_variants, " variants");
      }
      return variants;
    };
    for (const ManifestEntry::Field& field : entry.fields)
      entry.combinations = checked(entry.combinations * field.values.size());
    const std::size_t per_target =
        checked(entry.combinations * std::max<std::size_t>(entry.kernels.size(), 1));
    variants_ = checked(variants_ + per_target * entry.targets.size());
  }

  const JsonDocument& document_;
  const ManifestOptions& options_;
  const bool one_target_each_;
  std::size_t variants_ = 0;
};

}  // namespace

std::vector<const ManifestEntry::Value*> ManifestEntry::combination(std::size_t index) const {
  std::vector<const Value*> chosen(fields.size());
  for (std::size_t at = fields.size(); at-- > 0;) {
    chosen[at] = &fields[at].values[index % fields[at].values.size()];
    index /= fields[at].values.size();
  }
  return chosen;
}

std::vector<ManifestEntry> parse_manifest(const JsonDocument& document, const ManifestOptions& options,
                                          bool one_target_each) {
  return ManifestParser(document, options, one_target_each).run();
}

}  // namespace cukiln
