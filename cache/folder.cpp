#include "cache/folder.hpp"

#include <llvm/ADT/SmallString.h>
#include <llvm/Support/Path.h>
#include <unistd.h>

#include <cukiln/detail/text.hpp>
#include <filesystem>

#include "cache/cache.hpp"

namespace cukiln::cache {
namespace {

constexpr std::string_view entry_suffix = ".cukiln";
constexpr std::string_view lock_suffix = ".cukiln-lock";
constexpr std::size_t shard_digits = 2;
constexpr std::size_t key_digits = 2 * Digest::size;

/// Nothing when the path does not exist.
std::optional<struct stat> status_of(FileSystem& files, const std::string& path, bool follow_link) {
  struct stat status {};
  if ((follow_link ? files.stat(path, status) : files.lstat(path, status)) == 0) return status;
  if (errno == ENOENT) return std::nullopt;
  throw file_error("inspect", path);
}

/// False when it was there already.
bool make_folder(FileSystem& files, const std::string& path, mode_t mode) {
  if (files.mkdir(path, mode) == 0) return true;
  if (errno != EEXIST) throw file_error("create", path);
  return false;
}

void make_folder_and_parents(FileSystem& files, llvm::StringRef path, mode_t mode) {
  std::string parent = llvm::sys::path::parent_path(path.rtrim('/')).str();
  if (parent.empty()) parent = ".";
  if (parent != path && !status_of(files, parent, true)) make_folder_and_parents(files, parent, mode);
  if (!make_folder(files, path.str(), mode)) return;

  // A set-group-id folder that its group can write is a team's shared space, and so are those made in it.
  auto above = status_of(files, parent, true);
  constexpr mode_t sharing = S_ISGID | S_IWGRP;
  if (mode != S_IRWXU && above && (above->st_mode & (sharing | S_IWOTH)) == sharing) {
    files.chmod(path.str(), above->st_mode & 02775);
  }
}

bool is_a_strangers(const struct stat& status) { return status.st_uid != 0 && status.st_uid != ::geteuid(); }

/// Anyone can take a name in a folder such as /tmp before its user does. Above the cache itself, a folder
/// that this user's group can write is a team's.
void refuse_if_planted(FileSystem& files, const std::string& dir) {
  std::error_code ignored;
  for (const std::filesystem::path& route : {std::filesystem::absolute(dir, ignored).lexically_normal() / "",
                                             std::filesystem::canonical(dir, ignored) / ""}) {
    for (auto path = route.parent_path(); path.has_relative_path(); path = path.parent_path()) {
      const auto own = status_of(files, path, false);
      const auto above = status_of(files, path.parent_path(), true);
      if (!own || !above || !is_a_strangers(*own) || (above->st_mode & S_IWOTH) == 0) continue;
      const bool is_teams = path != route.parent_path() && (own->st_mode & (S_IWGRP | S_IWOTH)) == S_IWGRP &&
                            (own->st_gid == ::getegid() || ::group_member(own->st_gid) != 0);
      if (is_teams) continue;
      detail::fail(ErrorCode::io, "the cache folder is not trusted: user ", own->st_uid, " owns ",
                   path.string(), ", and everyone can write to ", path.parent_path().string(),
                   "; set CUKILN_CACHE_DIR to a folder of yours or of root's");
    }
  }
}

std::string private_subfolder(const std::string& dir) {
  return dir + "/cukiln-" + std::to_string(::geteuid());
}

std::optional<FileKind> kind_of(std::string_view suffix) {
  if (suffix == entry_suffix) return FileKind::entry;
  if (suffix == lock_suffix) return FileKind::lock;
  if (suffix.starts_with(entry_suffix) && suffix.ends_with(temporary_suffix)) return FileKind::temporary;
  return std::nullopt;
}

std::vector<std::string> names_in(FileSystem& files, const std::string& path) {
  std::vector<std::string> names;
  if (files.list(path, names) != 0 && errno != ENOENT) throw file_error("list", path);
  return names;
}

Clock::time_point time_of(const timespec& time) {
  return Clock::time_point(std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec));
}

}  // namespace

std::string default_dir() {
  // The XDG specification has empty and relative values ignored.
  const char* caches = std::getenv("XDG_CACHE_HOME");
  if (caches != nullptr && caches[0] == '/') return std::string(caches) + "/cukiln";
  llvm::SmallString<128> home;
  if (!llvm::sys::path::home_directory(home) || !llvm::sys::path::is_absolute(home)) return {};
  llvm::sys::path::append(home, ".cache", "cukiln");
  return std::string(home);
}

std::optional<Folder> Folder::open(FileSystem& files, const std::string& dir) {
  if (dir.empty()) throw Error(ErrorCode::io, "there is no cache folder; set CUKILN_CACHE_DIR");
  auto status = status_of(files, dir, true);
  if (!status) return std::nullopt;
  if (!S_ISDIR(status->st_mode)) throw Error(ErrorCode::io, "the cache folder " + dir + " is not a folder");
  if ((status->st_mode & S_IWOTH) == 0) {
    if (is_a_strangers(*status)) refuse_if_planted(files, dir);
    return Folder(files, dir, status->st_mode & 02775, status->st_gid, false);
  }

  std::string path = private_subfolder(dir);
  status = status_of(files, path, false);
  if (!status) return std::nullopt;
  if (!S_ISDIR(status->st_mode) || status->st_uid != ::geteuid() || (status->st_mode & S_IWOTH) != 0) {
    throw Error(ErrorCode::io, "everyone can write to " + dir + ", and " + path +
                                   " is not a private folder of this user; set CUKILN_CACHE_DIR to one");
  }
  return Folder(files, path, S_IRWXU, status->st_gid, true);
}

Folder Folder::create(FileSystem& files, const std::string& dir) {
  if (auto folder = open(files, dir)) return *folder;
  make_folder_and_parents(files, dir, dir == default_dir() ? S_IRWXU : 0755);
  auto status = status_of(files, dir, true);
  if (status && (status->st_mode & S_IWOTH) != 0) make_folder(files, private_subfolder(dir), S_IRWXU);
  if (auto folder = open(files, dir)) return *folder;
  throw Error(ErrorCode::io, "cannot create " + dir + ": it is a broken link, or is being removed");
}

bool Folder::trusts(const struct stat& file) const {
  // Whoever can write to the folder above could swap ours for theirs after it was checked.
  return !is_private_ || file.st_uid == ::geteuid();
}

std::string Folder::stem(const Digest& key) const {
  std::string hex = key.hex();
  return path_ + "/" + hex.substr(0, shard_digits) + "/" + hex;
}

std::string Folder::entry_path(const Digest& key) const { return stem(key).append(entry_suffix); }
std::string Folder::lock_path(const Digest& key) const { return stem(key).append(lock_suffix); }

void Folder::make_shard(const Digest& key) const {
  std::string shard = llvm::sys::path::parent_path(stem(key)).str();
  if (!make_folder(*files_, shard, mode_) || (mode_ & (S_IRWXG | S_IRWXO)) == 0) return;
  // Neither the umask nor this user's own group may shut out those who share the folder.
  files_->chmod(shard, share_with_group(shard) ? mode_ | S_ISGID : mode_);
}

bool Folder::share_with_group(const std::string& path) const {
  return (mode_ & (S_IWGRP | S_ISGID)) == S_IWGRP && files_->chgrp(path, group_) == 0;
}

void Folder::scan(const std::function<void(const StoredFile&, const std::string&)>& visit,
                  std::string_view only_shard) const {
  for (const std::string& shard : names_in(*files_, path_)) {
    if (shard.size() != shard_digits || !shard.starts_with(only_shard)) continue;
    if (shard.find_first_not_of("0123456789abcdef") != std::string::npos) continue;
    std::string shard_path = path_ + "/" + shard;
    auto shard_status = status_of(*files_, shard_path, false);
    if (!shard_status || !S_ISDIR(shard_status->st_mode)) continue;

    shard_path += '/';
    for (const std::string& name : names_in(*files_, shard_path)) {
      auto key = Digest::from_hex(std::string_view(name).substr(0, key_digits));
      if (!key || !name.starts_with(shard)) continue;
      auto kind = kind_of(std::string_view(name).substr(key_digits));
      if (!kind) continue;
      std::string path = shard_path + name;
      auto status = status_of(*files_, path, false);
      if (!status || !S_ISREG(status->st_mode)) continue;
      visit({*key, *kind, static_cast<std::uint64_t>(status->st_size), time_of(status->st_mtim)}, path);
    }
  }
}

}  // namespace cukiln::cache
