#include "runtime/source/file_tree.hpp"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/SmallString.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/Path.h>
#include <sys/stat.h>

#include <cukiln/detail/text.hpp>

#include "support/files.hpp"
#include "support/limits.hpp"

namespace cukiln::source {
namespace {

bool holds_toolkit(const std::string& folder) {
  // A system's folder may hold a toolkit's headers too, but is mostly the user's.
  if (folder == "/usr/include" || folder == "/usr/local/include") return false;
  const bool cccl = llvm::sys::path::filename(folder) == "cccl";
  return llvm::sys::fs::exists(join_path(folder, cccl ? "../cuda_runtime_api.h" : "cuda_runtime_api.h"));
}

/// Whether NVIDIA's toolkit has, or may come to have, a header of this name.
bool is_toolkit_name(llvm::StringRef name) {
  constexpr std::string_view folders[] = {"cccl",  "cooperative_groups", "crt", "cub", "cuda", "nv", "nvtx3",
                                          "thrust"};
  constexpr std::string_view prefixes[] = {"builtin_types.",
                                           "channel_descriptor.",
                                           "common_functions.",
                                           "cooperative_groups.",
                                           "cuComplex.",
                                           "cublas",
                                           "cuda",
                                           "cufft",
                                           "cupti",
                                           "curand",
                                           "cusolver",
                                           "cusparse",
                                           "device_",
                                           "driver_",
                                           "host_config.",
                                           "host_defines.",
                                           "library_types.",
                                           "math_constants.",
                                           "math_functions.",
                                           "mma.",
                                           "sm_",
                                           "surface_",
                                           "texture_",
                                           "vector_"};
  const auto [first, rest] = name.split('/');
  if (!rest.empty()) return llvm::is_contained(folders, std::string_view(first));
  return llvm::any_of(prefixes,
                      [&](std::string_view prefix) { return std::string_view(name).starts_with(prefix); });
}

}  // namespace

File disk_file(const std::string& path, TextPtr text) {
  struct stat status {};
  ::stat(path.c_str(), &status);
  // With the digest, since a file that is deleted may pass its inode on to another.
  std::string identity = detail::concat(status.st_dev, ":", status.st_ino, text->digest.raw());
  return {std::move(text), path, std::move(identity), true};
}

std::optional<File> read_disk_file(const std::string& path) {
  if (!llvm::sys::fs::is_regular_file(path)) return std::nullopt;
  return disk_file(path, Text::of_source(read_bytes(path, limits::source_file_bytes, "header"), path));
}

std::string normalized(const std::string& name) {
  llvm::SmallString<128> result(name);
  llvm::sys::path::remove_dots(result, true);
  return std::string(result);
}

FileTree::FileTree(File source, const std::vector<std::string>& include_dirs,
                   const std::vector<std::string>& folder_paths, std::vector<const SourceFiles*> memory)
    : source_(std::move(source)),
      source_name_(llvm::sys::path::filename(source_.path)),
      unread_memory_(std::move(memory)) {
  if (source_.on_disk) {
    source_.real_path = real_path(source_.path);
    by_path_[source_.path] = source_;
    by_real_path_[source_.real_path] = source_;
  }
  for (const std::string& dir : include_dirs) {
    Folder folder{dir, absolute_path(folder_paths.empty() ? dir : folder_paths[folders_.size()])};
    folder.is_mixed = holds_toolkit(folder.path) || in_memory(join_path(dir, mixed_folder_marker));
    folders_.push_back(std::move(folder));
  }
}

void FileTree::seal(bool keep_unreached) {
  if (!keep_unreached) unread_memory_.clear();
  for (const SourceFiles* files : unread_memory_) {
    for (const auto& [name, bytes] : *files) {
      // One that is not text is an error only if it is included.
      const bool is_text = as_utf8(bytes).find('\0') == std::string::npos;
      if (is_text) memory_.try_emplace(normalized(name), Text::of_source(bytes, name));
    }
  }
  unread_memory_.clear();
  sealed_ = true;
}

std::optional<File> FileTree::in_memory(const std::string& name) const {
  if (memory_.empty() && unread_memory_.empty()) return std::nullopt;
  const std::string path = normalized(name);
  auto known = memory_.find(path);
  for (const SourceFiles* files : unread_memory_) {
    if (known != memory_.end()) break;
    auto found = files->find(name);
    if (found == files->end()) found = files->find(path);
    if (found != files->end()) known = memory_.emplace(path, Text::of_source(found->second, path)).first;
  }
  if (known == memory_.end()) return std::nullopt;
  return File{known->second, path, "memory:" + path};
}

std::optional<File> FileTree::on_disk(const std::string& given) const {
  const std::string path = absolute_path(given);
  const std::lock_guard lock(mutex_);
  if (const auto known = by_path_.find(path); known != by_path_.end()) return known->second;
  std::optional<File> file = read_disk_file(path);
  if (file) {
    file->real_path = resolved(path);
    file = by_real_path_.try_emplace(file->real_path, *file).first->second;
    file->path = path;
  }
  if (file || !sealed_) by_path_.emplace(path, file);
  return file;
}

std::string FileTree::resolved(const std::string& path) const {
  if (llvm::sys::fs::is_symlink_file(path)) return real_path(path);
  const auto [folder, is_new] = real_folders_.try_emplace(parent_path(path));
  if (is_new) folder->second = real_path(folder->first);
  return join_path(folder->second, llvm::sys::path::filename(path).str());
}

void FileTree::hide(const std::string& path) { by_path_.try_emplace(absolute_path(path)); }

std::optional<File> FileTree::at(const Spot& spot) const {
  switch (spot.place) {
    case Place::source: {
      const std::string path = join_path(parent_path(source_.path), spot.name);
      if (source_.on_disk) return on_disk(path);
      return normalized(path) == source_.path ? source_ : in_memory(path);
    }
    case Place::memory:
      return in_memory(spot.name);
    case Place::absolute:
      if (std::optional<File> file = in_memory(spot.name)) return file;
      return on_disk(spot.name);
    case Place::folder: {
      if (spot.position >= folders_.size()) return std::nullopt;
      // Memory wins over the disk, even from a later folder.
      for (std::size_t at = spot.position; at < folders_.size(); ++at) {
        if (std::optional<File> file = in_memory(join_path(folders_[at].prefix, spot.name)))
          return at == spot.position ? file : std::nullopt;
      }
      const std::string path = join_path(folders_[spot.position].path, spot.name);
      return owner_of(spot) == Owner::toolkit ? read_disk_file(path) : on_disk(path);
    }
    default:
      return std::nullopt;
  }
}

Owner FileTree::owner_of(const Spot& spot) const {
  if (spot.place == Place::builtin || spot.place == Place::toolkit) return Owner::toolkit;
  if (spot.place != Place::folder || spot.position >= folders_.size() || !folders_[spot.position].is_mixed)
    return Owner::user;
  return is_toolkit_name(spot.name) ? Owner::toolkit : Owner::neighbour;
}

}  // namespace cukiln::source
