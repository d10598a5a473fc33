#pragma once

#include <unistd.h>

#include <cerrno>
#include <functional>
#include <utility>

#include "cache/files.hpp"

namespace cukiln::test {

/// The real file system, but for the calls that `decide` gives an errno. It gets the call's name, and its
/// path where it has one, and returns 0 to let it through.
class FaultyFiles : public cache::FileSystem {
 public:
  using Path = const std::string&;
  using Decide = std::function<int(std::string_view call, Path path)>;
  explicit FaultyFiles(Decide decide) : decide_(std::move(decide)) {}

  int open(Path path, int flags, mode_t mode) override {
    return fails("open", path) ? -1 : FileSystem::open(path, flags, mode);
  }
  /// Linux frees the descriptor even when close fails.
  int close(int fd) override { return FileSystem::close(fd) != 0 || fails("close") ? -1 : 0; }
  ssize_t pread(int fd, char* data, std::size_t size, off_t offset) override {
    return fails("pread") ? -1 : FileSystem::pread(fd, data, size, offset);
  }
  /// Writes in short pieces, so that a fault or a kill can fall inside a file.
  ssize_t pwrite(int fd, const char* data, std::size_t size, off_t offset) override {
    return fails("pwrite") ? -1 : FileSystem::pwrite(fd, data, size > 256 ? size / 2 : size, offset);
  }
  int fsync(int fd) override { return fails("fsync") ? -1 : FileSystem::fsync(fd); }
  int fstat(int fd, struct stat& status) override {
    return fails("fstat") ? -1 : FileSystem::fstat(fd, status);
  }
  int fchmod(int fd, mode_t mode) override { return fails("fchmod") ? -1 : FileSystem::fchmod(fd, mode); }
  int flock(int fd, int operation) override { return fails("flock") ? -1 : FileSystem::flock(fd, operation); }
  int touch(int fd) override { return fails("touch") ? -1 : FileSystem::touch(fd); }
  int stat(Path path, struct stat& status) override {
    return fails("stat", path) ? -1 : FileSystem::stat(path, status);
  }
  int lstat(Path path, struct stat& status) override {
    return fails("lstat", path) ? -1 : FileSystem::lstat(path, status);
  }
  int mkdir(Path path, mode_t mode) override {
    return fails("mkdir", path) ? -1 : FileSystem::mkdir(path, mode);
  }
  int chmod(Path path, mode_t mode) override {
    return fails("chmod", path) ? -1 : FileSystem::chmod(path, mode);
  }
  int rename(Path from, Path to) override {
    return fails("rename", from) ? -1 : FileSystem::rename(from, to);
  }
  int unlink(Path path) override { return fails("unlink", path) ? -1 : FileSystem::unlink(path); }
  int list(Path path, std::vector<std::string>& names) override {
    return fails("list", path) ? -1 : FileSystem::list(path, names);
  }

 private:
  bool fails(std::string_view call, Path path = {}) {
    int cause = decide_(call, path);
    if (cause != 0) errno = cause;
    return cause != 0;
  }

  Decide decide_;
};

}  // namespace cukiln::test
