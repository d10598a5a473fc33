#include "cache/key_lock.hpp"

#include <unistd.h>

#include <utility>

namespace cukiln::cache {

std::optional<KeyLock> KeyLock::try_acquire(const Folder& folder, const Digest& key) {
  FileSystem& files = folder.files();
  folder.make_shard(key);
  File file = File::open_or_create(files, folder.lock_path(key), folder.file_mode());
  LockState state = file.try_lock();
  if (state == LockState::busy) return std::nullopt;
  if (state == LockState::unsupported) {
    int cause = errno;
    files.unlink(file.path());
    errno = cause;
    throw file_error("lock", file.path());
  }

  // A holder removes the file before it lets go, so a lock on a file that has lost its name is no lock.
  struct stat named {};
  if (files.lstat(file.path(), named) != 0) {
    if (errno == ENOENT) return std::nullopt;
    throw file_error("inspect", file.path());
  }
  if (named.st_ino != file.status().st_ino) return std::nullopt;
  return KeyLock(files, std::move(file));
}

KeyLock::KeyLock(FileSystem& files, File file)
    : files_(&files), file_(std::move(file)), holder_(::getpid()) {}

KeyLock::KeyLock(KeyLock&& other) noexcept
    : files_(other.files_), file_(std::move(other.file_)), holder_(std::exchange(other.holder_, 0)) {}

KeyLock::~KeyLock() {
  if (holder_ == ::getpid()) files_->unlink(file_.path());
}

}  // namespace cukiln::cache
