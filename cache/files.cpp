#include "cache/files.hpp"

#include <fcntl.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/Errno.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstdio>
#include <random>
#include <thread>
#include <utility>

#include "cache/fork_guard.hpp"

namespace cukiln::cache {

FileSystem& FileSystem::real() {
  // Never destroyed: a Runtime in a static may use it at exit.
  static auto* system = new FileSystem;
  return *system;
}

int FileSystem::open(const std::string& path, int flags, mode_t mode) {
  return ::open(path.c_str(), flags, mode);
}
int FileSystem::close(int fd) { return ::close(fd); }
ssize_t FileSystem::pread(int fd, char* data, std::size_t size, off_t offset) {
  return ::pread(fd, data, size, offset);
}
ssize_t FileSystem::pwrite(int fd, const char* data, std::size_t size, off_t offset) {
  return ::pwrite(fd, data, size, offset);
}
int FileSystem::fsync(int fd) { return ::fsync(fd); }
int FileSystem::fstat(int fd, struct stat& status) { return ::fstat(fd, &status); }
int FileSystem::fchmod(int fd, mode_t mode) { return ::fchmod(fd, mode); }
int FileSystem::flock(int fd, int operation) { return ::flock(fd, operation); }
int FileSystem::touch(int fd) { return ::futimens(fd, nullptr); }
int FileSystem::stat(const std::string& path, struct stat& status) { return ::stat(path.c_str(), &status); }
int FileSystem::lstat(const std::string& path, struct stat& status) { return ::lstat(path.c_str(), &status); }
int FileSystem::mkdir(const std::string& path, mode_t mode) { return ::mkdir(path.c_str(), mode); }
int FileSystem::chmod(const std::string& path, mode_t mode) { return ::chmod(path.c_str(), mode); }
int FileSystem::chgrp(const std::string& path, gid_t group) { return ::lchown(path.c_str(), -1, group); }
int FileSystem::rename(const std::string& from, const std::string& to) {
  return ::rename(from.c_str(), to.c_str());
}
int FileSystem::unlink(const std::string& path) { return ::unlink(path.c_str()); }

int FileSystem::list(const std::string& path, std::vector<std::string>& names) {
  DIR* folder = ::opendir(path.c_str());
  if (folder == nullptr) return -1;
  errno = 0;
  while (const dirent* item = ::readdir(folder)) {
    names.emplace_back(item->d_name);
    errno = 0;
  }
  int failure = errno;
  ::closedir(folder);
  errno = failure;
  return failure == 0 ? 0 : -1;
}

Error file_error(std::string_view action, const std::string& path) {
  std::string cause = llvm::sys::StrError();
  return {ErrorCode::io, "cannot " + std::string(action) + " " + path + ": " + cause};
}

using llvm::sys::RetryAfterSignal;

std::optional<File> File::open(FileSystem& files, const std::string& path, int flags, mode_t mode) {
  int fd = RetryAfterSignal(-1, [&] { return files.open(path, flags | O_CLOEXEC | O_NONBLOCK, mode); });
  if (fd >= 0) return File(files, path, fd);
  bool creating = (flags & O_CREAT) != 0;
  if (errno == ENOENT && !creating) return std::nullopt;
  throw file_error(creating ? "create" : "open", path);
}

File File::open_to_lock(FileSystem& files, const std::string& path, int flags, mode_t mode) {
  const auto open_once = [&] { return files.open(path, flags | O_CLOEXEC | O_NONBLOCK, mode); };
  File file(files, path, open_unshared([&] { return RetryAfterSignal(-1, open_once); }));
  if (file.fd_ < 0) throw file_error((flags & O_CREAT) != 0 ? "create" : "open", path);
  file.is_unshared_ = true;
  return file;
}

File File::open_or_create(FileSystem& files, const std::string& path, mode_t mode) {
  File file = open_to_lock(files, path, O_RDWR | O_CREAT | O_NOFOLLOW, mode);
  if (file.status().st_size == 0) file.set_mode(mode);
  return file;
}

File::File(File&& other) noexcept
    : files_(other.files_),
      path_(std::move(other.path_)),
      fd_(std::exchange(other.fd_, -1)),
      is_unshared_(other.is_unshared_) {}

File::~File() {
  if (fd_ < 0) return;
  if (is_unshared_) {
    // Closing is not enough: a child may be forked just before it.
    files_->flock(fd_, LOCK_UN);
    forget_unshared(fd_);
  }
  files_->close(fd_);
}

struct stat File::status() const {
  struct stat status {};
  if (files_->fstat(fd_, status) != 0) throw file_error("inspect", path_);
  return status;
}

std::string File::read(std::uint64_t offset, std::size_t size) const {
  std::string bytes(size, '\0');
  std::size_t done = 0;
  while (done < size) {
    ssize_t count =
        RetryAfterSignal(-1, [&] { return files_->pread(fd_, &bytes[done], size - done, offset + done); });
    if (count < 0) throw file_error("read", path_);
    if (count == 0) break;
    done += count;
  }
  bytes.resize(done);
  return bytes;
}

void File::write(std::uint64_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    ssize_t count =
        RetryAfterSignal(-1, [&] { return files_->pwrite(fd_, bytes.data(), bytes.size(), offset); });
    if (count <= 0) throw file_error("write", path_);
    bytes.remove_prefix(count);
    offset += count;
  }
}

void File::sync_and_close() {
  // EINVAL is a file system without fsync; there the checksum alone guards against a power cut.
  if (RetryAfterSignal(-1, [&] { return files_->fsync(fd_); }) != 0 && errno != EINVAL) {
    throw file_error("write", path_);
  }
  if (files_->close(std::exchange(fd_, -1)) != 0) throw file_error("write", path_);
}

LockState File::try_lock() {
  if (files_->flock(fd_, LOCK_EX | LOCK_NB) == 0) return LockState::held;
  return errno == EWOULDBLOCK || errno == EINTR ? LockState::busy : LockState::unsupported;
}

LockState File::wait_for_lock(std::chrono::steady_clock::time_point deadline) {
  while (true) {
    const LockState state = try_lock();
    if (state != LockState::busy || std::chrono::steady_clock::now() >= deadline) return state;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

std::string unique_token() {
  std::random_device entropy;
  return llvm::utohexstr(std::uniform_int_distribution<std::uint64_t>()(entropy), /*LowerCase=*/true);
}

std::string temporary_path(const std::string& path) {
  return path + "." + unique_token() + std::string(temporary_suffix);
}

void replace_file(FileSystem& files, const std::string& path, const std::vector<std::string_view>& pieces,
                  std::optional<mode_t> mode) {
  std::string temporary = temporary_path(path);
  File file = *File::open(files, temporary, O_WRONLY | O_CREAT | O_EXCL, mode.value_or(0666));
  try {
    if (mode) file.set_mode(*mode);
    std::uint64_t offset = 0;
    for (std::string_view piece : pieces) {
      file.write(offset, piece);
      offset += piece.size();
    }
    file.sync_and_close();
    if (files.rename(temporary, path) != 0) throw file_error("publish", path);
  } catch (const Error&) {
    files.unlink(temporary);
    throw;
  }
}

}  // namespace cukiln::cache
