#include "support/json_document.hpp"

#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringSet.h>

#include <cukiln/detail/text.hpp>

#include "support/files.hpp"
#include "support/limits.hpp"

namespace cukiln {

using detail::concat;

JsonDocument::JsonDocument(std::string path, std::string text)
    : path_(std::move(path)), text_(as_utf8(std::move(text))) {
  // LLVM's parser recurses without limit, and lets the last of two equal keys win.
  walk(nullptr);
  llvm::Expected<llvm::json::Value> parsed = llvm::json::parse(text_);
  if (!parsed) {
    const std::string problem = llvm::toString(parsed.takeError());
    std::size_t offset = 0;
    llvm::StringRef(problem).split("byte=").second.consumeInteger(10, offset);
    detail::fail(ErrorCode::invalid_file, position(offset),
                 ": not valid JSON: ", llvm::StringRef(problem).split("]: ").second.str());
  }
  root_ = std::move(*parsed);
}

void JsonDocument::walk(llvm::function_ref<void(const std::string&, std::size_t)> visit) const {
  struct Level {
    bool is_object;
    std::size_t place_length;
    std::size_t items = 0;
    llvm::StringSet<> keys;
  };
  std::vector<Level> levels;
  std::string place;
  bool item_starts = false;
  for (std::size_t at = 0; at < text_.size(); ++at) {
    const std::size_t start = at;
    const char c = text_[at];
    if (llvm::isSpace(c)) continue;
    if (c == '"') {
      for (++at; at < text_.size() && text_[at] != '"'; ++at) at += text_[at] == '\\' ? 1 : 0;
    }
    if (item_starts && !levels.empty()) {
      Level& level = levels.back();
      const llvm::StringRef key = llvm::StringRef(text_).slice(start + 1, at);
      if (level.is_object && c == '"' && !level.keys.insert(key).second) {
        detail::fail(ErrorCode::invalid_file, position(start), ": '", key.str(), "' is given twice");
      }
      if (visit) {
        place.resize(level.place_length);
        place +=
            level.is_object ? concat(place.empty() ? "" : ".", key.str()) : concat("[", level.items++, "]");
        visit(place, start);
      }
    }
    item_starts = c == '{' || c == '[' || c == ',';
    if (c == '{' || c == '[') levels.push_back({c == '{', place.size()});
    if ((c == '}' || c == ']') && !levels.empty()) levels.pop_back();
    if (std::ssize(levels) > limits::manifest_depth) {
      detail::fail(ErrorCode::limit_exceeded, position(at), ": nesting is over the limit of ",
                   limits::manifest_depth, " levels");
    }
  }
}

std::string JsonDocument::position(std::size_t offset) const {
  const llvm::StringRef before = llvm::StringRef(text_).take_front(offset);
  return concat(path_, ":", before.count('\n') + 1, ":", before.size() - before.rfind('\n'));
}

std::string JsonDocument::describe(const std::string& place) const {
  if (offsets_.empty()) {
    walk([&](const std::string& visited, std::size_t offset) {
      // Items deep in a long list would make the table many times the size of the file.
      if (std::count(visited.begin(), visited.end(), '[') < 2) offsets_[visited] = offset;
    });
  }
  return concat(position(offsets_.lookup(place)), place.empty() ? "" : ": ", place);
}

void JsonDocument::fail(const std::string& place, const std::string& problem) const {
  detail::fail(ErrorCode::invalid_file, describe(place), ": ", problem);
}

std::string suggestion(llvm::StringRef name, const std::vector<std::string>& known) {
  // A name that leaves out its family, such as "per_token_cast", is nearest to the one that ends with it.
  const llvm::StringRef typed = name.take_front(200);
  const auto distance = [&](llvm::StringRef other) {
    return std::min(typed.edit_distance(other), typed.edit_distance(other.substr(other.find('.') + 1)));
  };
  const auto nearest = std::min_element(
      known.begin(), known.end(), [&](const auto& a, const auto& b) { return distance(a) < distance(b); });
  return nearest == known.end() ? "" : concat("; did you mean '", *nearest, "'?");
}

}  // namespace cukiln
