#include "runtime/source/search_path.hpp"

#include <llvm/ADT/SmallString.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/Path.h>

#include "runtime/files.hpp"

namespace cukiln::source {

const SourceFiles& embedded_standard_headers();
const SourceFiles& embedded_device_headers();

const SourceFiles& builtin_headers() {
  // Never destroyed: a Runtime in a static may still be compiling at exit.
  static const SourceFiles* const headers = [] {
    auto* all = new SourceFiles(embedded_standard_headers());
    all->insert(embedded_device_headers().begin(), embedded_device_headers().end());
    return all;
  }();
  return *headers;
}

std::string normalized(const std::string& name) {
  llvm::SmallString<128> result(name);
  llvm::sys::path::remove_dots(result, true);
  return std::string(result);
}

const std::string* SearchPath::contents(const Location& location) const {
  if (location.kind == Location::Kind::builtin) {
    const auto found = builtin_headers().find(location.path);
    return found != builtin_headers().end() ? &found->second : nullptr;
  }
  for (const SourceFiles* files : memory) {
    if (const auto found = files->find(location.path); found != files->end()) return &found->second;
  }
  return nullptr;
}

std::optional<Location> SearchPath::find(const Location& includer, const Include& include) const {
  using Kind = Location::Kind;
  Location found;
  const auto exists = [&](Kind kind, const std::string& path, bool beside = false) {
    found = {.kind = kind, .path = path, .beside = beside};
    if (kind == Kind::disk ? !llvm::sys::fs::is_regular_file(path) : contents(found) == nullptr) return false;
    found.identity = kind == Kind::disk ? real_path(path) : (kind == Kind::memory ? "m:" : "b:") + path;
    return !include.next || found.identity != includer.identity;
  };
  const std::string& name = include.name;
  const bool quoted = include.form == Include::Form::quoted;
  const std::string neighbour = join_path(parent_path(includer.path), name);

  if (includer.kind != Kind::builtin) {
    if (quoted && includer.kind == Kind::memory && exists(Kind::memory, normalized(neighbour), true))
      return found;
    if (exists(Kind::memory, name) || exists(Kind::memory, normalized(name))) return found;
    for (const std::string& prefix : prefixes) {
      if (exists(Kind::memory, normalized(join_path(prefix, name)))) return found;
    }
    if (name.starts_with('/')) return exists(Kind::disk, name) ? std::optional(found) : std::nullopt;
    if (quoted && includer.kind == Kind::disk && exists(Kind::disk, neighbour, true)) return found;
    for (const std::string& folder : folders) {
      if (exists(Kind::disk, join_path(folder, name))) return found;
    }
  }
  return exists(Kind::builtin, name) ? std::optional(found) : std::nullopt;
}

}  // namespace cukiln::source
