// The cache's file calls. They pass through one interface so that tests can make each of them fail.
#pragma once

#include <dirent.h>
#include <sys/stat.h>

#include <chrono>
#include <cstdint>
#include <cukiln/error.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace cukiln::cache {

/// Each method is the POSIX call of its name: -1 and errno on failure.
class FileSystem {
 public:
  static FileSystem& real();
  virtual ~FileSystem() = default;

  virtual int open(const std::string& path, int flags, mode_t mode);
  virtual int close(int fd);
  virtual ssize_t pread(int fd, char* data, std::size_t size, off_t offset);
  virtual ssize_t pwrite(int fd, const char* data, std::size_t size, off_t offset);
  virtual int fsync(int fd);
  virtual int fstat(int fd, struct stat& status);
  virtual int fchmod(int fd, mode_t mode);
  virtual int flock(int fd, int operation);
  /// futimens with the present time.
  virtual int touch(int fd);
  virtual int stat(const std::string& path, struct stat& status);
  virtual int lstat(const std::string& path, struct stat& status);
  virtual int mkdir(const std::string& path, mode_t mode);
  virtual int chmod(const std::string& path, mode_t mode);
  /// lchown of the group alone.
  virtual int chgrp(const std::string& path, gid_t group);
  virtual int rename(const std::string& from, const std::string& to);
  virtual int unlink(const std::string& path);
  /// The names in a folder, by opendir and readdir.
  virtual int list(const std::string& path, std::vector<std::string>& names);
};

/// "cannot <action> <path>: <errno in words>", with the code io.
Error file_error(std::string_view action, const std::string& path);

enum class LockState { held, busy, unsupported };

/// An open file. Its methods throw `file_error`.
class File {
 public:
  /// Nothing when the file does not exist. It never blocks on a pipe and never outlives an exec.
  static std::optional<File> open(FileSystem& files, const std::string& path, int flags, mode_t mode = 0);
  /// The same for a file that will be locked, which a forked child does not get. Throws if it does not exist.
  static File open_to_lock(FileSystem& files, const std::string& path, int flags, mode_t mode = 0);
  /// Opens to write and lock, creating it if need be. A new file gets `mode` whatever the umask.
  static File open_or_create(FileSystem& files, const std::string& path, mode_t mode);

  File(File&& other) noexcept;
  File& operator=(File&&) = delete;
  ~File();

  const std::string& path() const { return path_; }
  struct stat status() const;
  /// Shorter than `size` only where the file ends.
  std::string read(std::uint64_t offset, std::size_t size) const;
  void write(std::uint64_t offset, std::string_view bytes);
  /// Makes the contents durable and closes. NFS reports a full disk only here.
  void sync_and_close();
  /// Both are best effort: a read-only folder has no times, and some file systems have no modes.
  void touch() const { files_->touch(fd_); }
  void set_mode(mode_t mode) const { files_->fchmod(fd_, mode); }

  /// An exclusive flock, without waiting. It ends with this object or this process.
  LockState try_lock();
  /// Gives `busy` only after the deadline.
  LockState wait_for_lock(std::chrono::steady_clock::time_point deadline);

 private:
  File(FileSystem& files, std::string path, int fd) : files_(&files), path_(std::move(path)), fd_(fd) {}

  FileSystem* files_;
  std::string path_;
  int fd_;
  bool is_unshared_ = false;
};

constexpr std::string_view temporary_suffix = ".cukiln-tmp";

/// Hex digits that no other process or host will choose.
std::string unique_token();
std::string temporary_path(const std::string& path);

/// Writes `pieces` to a temporary file, syncs it and renames it, so `path` is always either old or new and
/// whole. Without `mode` the umask decides.
void replace_file(FileSystem& files, const std::string& path, const std::vector<std::string_view>& pieces,
                  std::optional<mode_t> mode = std::nullopt);

}  // namespace cukiln::cache
