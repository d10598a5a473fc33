#include "runtime/lookup/recording.hpp"

#include <llvm/ADT/STLExtras.h>

#include <utility>

#include "support/json_document.hpp"

namespace cukiln {
namespace {

namespace json = llvm::json;

constexpr std::string_view kernels_opening = "\n \"kernels\":[";

std::string json_line(const json::Value& value) {
  std::string text;
  llvm::raw_string_ostream(text) << value;
  return text;
}

/// A sweep is a field that is one value or a list of them.
json::Array items_of(const json::Value* sweep) {
  if (sweep == nullptr) return {};
  return sweep->getAsArray() != nullptr ? *sweep->getAsArray() : json::Array{json::Value(*sweep)};
}

cache::Digest group_of(json::Object entry) {
  const bool had_kernel = entry.erase("kernel");
  return cache::Hasher().add(json_line(std::move(entry))).add(had_kernel ? "kernel" : "").finish();
}

}  // namespace

std::string Recording::finished_part(std::string text) {
  const std::size_t opening = text.find(kernels_opening);
  const std::size_t end = text.find(std::string(ending) + "{", opening);
  if (end != std::string::npos) text.resize(end + ending.size());
  return text;
}

Recording::Recording(const std::string& path, const std::string& text) {
  if (llvm::StringRef(text).trim().empty()) return;
  const JsonDocument document(path, text);
  const json::Object* root = document.root().getAsObject();
  if (root == nullptr || root->getArray("kernels") == nullptr)
    document.fail("", "not a manifest, so it is left alone");
  // Not by a copy and `erase`: LLVM's copy of an object brings erased keys back.
  for (const auto& [name, value] : *root) {
    if (name != json::ObjectKey("kernels")) fields_[name] = value;
  }
  for (const json::Value& entry : *root->getArray("kernels")) absorb(entry);
}

void Recording::absorb(json::Value entry) {
  const json::Object* fields = entry.getAsObject();
  if (fields == nullptr) return entries_.push_back(std::move(entry));
  const auto [found, is_new] = groups_.try_emplace(group_of(*fields), Group{entries_.size()});
  Group& group = found->second;
  for (json::Value& kernel : items_of(fields->get("kernel"))) {
    if (!group.kernels.insert(json_line(kernel)).second || is_new) continue;
    json::Value& sweep = *entries_[group.place].getAsObject()->get("kernel");
    if (sweep.getAsArray() == nullptr) sweep = items_of(&sweep);
    sweep.getAsArray()->push_back(std::move(kernel));
  }
  if (is_new) entries_.push_back(std::move(entry));
}

bool Recording::has(const json::Object& entry) const {
  const auto group = groups_.find(group_of(entry));
  const json::Value* kernel = entry.get("kernel");
  return group != groups_.end() && (kernel == nullptr || group->second.kernels.contains(json_line(*kernel)));
}

// Once there are several architectures each entry names its own, since what one GPU asked for may not compile
// for another.
void Recording::add_target(const std::string& target) {
  json::Array archs = items_of(fields_.get("archs"));
  if (llvm::is_contained(archs, json::Value(target))) return;
  groups_.clear();
  for (json::Value& entry : std::exchange(entries_, {})) {
    if (json::Object* fields = entry.getAsObject(); fields != nullptr && !archs.empty())
      fields->try_emplace("archs", json::Array(archs));
    absorb(std::move(entry));
  }
  archs.push_back(target);
  fields_["archs"] = std::move(archs);
}

std::optional<std::string> Recording::add(json::Object entry, const std::string& target) {
  add_target(target);
  if (has(entry)) return std::nullopt;
  if (items_of(fields_.get("archs")).size() > 1) entry["archs"] = json::Array{target};
  if (has(entry)) return std::nullopt;
  json::Value value = std::move(entry);
  std::string line = json_line(value);
  absorb(std::move(value));
  return line;
}

std::string Recording::heading() const {
  std::string text = json_line(json::Object(fields_));
  text.back() = ',';
  return text.append(kernels_opening);
}

std::string Recording::text() const {
  std::string text = heading();
  for (const json::Value& entry : entries_)
    text.append(separator.substr(&entry == entries_.data() ? 1 : 0)).append(json_line(entry));
  return text.append(ending);
}

}  // namespace cukiln
