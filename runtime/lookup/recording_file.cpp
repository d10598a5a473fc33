#include "runtime/lookup/recording_file.hpp"

#include <fcntl.h>

#include <cukiln/detail/text.hpp>

#include "cache/output_file.hpp"
#include "support/limits.hpp"

namespace cukiln {
namespace {

/// A write that stays within one is whole or absent, even if the process is killed.
constexpr std::uint64_t page_bytes = 4096;

static_assert(Recording::separator.size() == Recording::ending.size());

/// A file system without locks gets none.
cache::File lock_recording(const std::string& path, std::chrono::milliseconds timeout) {
  cache::FileSystem& files = cache::FileSystem::real();
  const auto deadline = std::chrono::steady_clock::now() +
                        std::max<std::chrono::milliseconds>(timeout, std::chrono::seconds(1));
  while (true) {
    struct stat named {};
    if (files.stat(path, named) == 0 && !S_ISREG(named.st_mode))
      detail::fail(ErrorCode::io, path, " is not a regular file");
    cache::File file = cache::File::open_to_lock(files, path, O_RDWR | O_CREAT, 0666);
    if (file.wait_for_lock(deadline) == cache::LockState::busy)
      detail::fail(ErrorCode::timeout, "another process holds ", path);
    // The last holder may have replaced it.
    if (files.stat(path, named) == 0 && named.st_ino == file.status().st_ino) return file;
  }
}

void check_size(const std::string& path, std::uint64_t bytes) {
  if (bytes > limits::manifest_bytes)
    detail::fail(ErrorCode::limit_exceeded, path, " would pass the limit of ", limits::manifest_bytes >> 20,
                 " MiB");
}

}  // namespace

void RecordingFile::add(const std::string& path, llvm::json::Object entry, const std::string& target,
                        std::chrono::milliseconds lock_timeout) {
  cache::File file = lock_recording(cache::link_target(path), lock_timeout);
  catch_up(file);
  const std::string heading = recording_->heading();
  const std::optional<std::string> line = recording_->add(std::move(entry), target);
  const bool same_heading = recording_->heading() == heading;
  if (!line && same_heading) return;
  const std::uint64_t grown = size_ + line.value_or("").size() + Recording::separator.size();
  const bool is_due =
      grown < page_bytes || grown > std::min<std::uint64_t>(2 * tidy_size_, limits::manifest_bytes);
  can_append_&& same_heading && !is_due ? append(file, *line) : rewrite(file.path());
}

void RecordingFile::catch_up(const cache::File& file) {
  const struct stat status = file.status();
  const bool is_known = can_append_ && known_file_ && known_file_->status().st_ino == status.st_ino;
  if (is_known && read_additions(file, status.st_size)) return;

  check_size(file.path(), status.st_size);
  const std::string text = Recording::finished_part(file.read(0, status.st_size));
  recording_.emplace(file.path(), text);
  size_ = tidy_size_ = status.st_size;
  can_append_ = text.size() == size_ && text.starts_with(recording_->heading() + "\n  {") &&
                text.ends_with(Recording::ending);
  known_file_.reset();
  if (auto opened = cache::File::open(cache::FileSystem::real(), file.path(), O_RDONLY))
    known_file_.emplace(std::move(*opened));
}

bool RecordingFile::read_additions(const cache::File& file, std::uint64_t size) {
  if (size < size_ || size > limits::manifest_bytes) return false;
  const std::uint64_t start = size_ - Recording::ending.size();
  const std::string text = file.read(start, size - start);
  llvm::StringRef rest = text;
  if (!rest.consume_back(Recording::ending)) return false;
  while (rest.consume_front(Recording::separator)) {
    const llvm::StringRef line = rest.take_front(rest.find(Recording::separator));
    llvm::Expected<llvm::json::Value> entry = llvm::json::parse(line);
    if (!entry) {
      llvm::consumeError(entry.takeError());
      return false;
    }
    recording_->absorb(std::move(*entry));
    rest = rest.drop_front(line.size());
  }
  size_ = size;
  return rest.empty();
}

void RecordingFile::append(cache::File& file, const std::string& line) {
  const std::uint64_t start = size_ - Recording::ending.size();
  const std::string addition = detail::concat(Recording::separator, line, Recording::ending);
  if (start % page_bytes + addition.size() <= page_bytes) {
    file.write(start, addition);
  } else {
    // Until the second write, the manifest is whole and Recording::finished_part drops what follows it.
    file.write(size_, std::string_view(addition).substr(Recording::separator.size()));
    file.write(start, Recording::separator);
  }
  size_ = start + addition.size();
}

void RecordingFile::rewrite(const std::string& path) {
  const std::string text = recording_->text();
  check_size(path, text.size());
  // It has just been read as a manifest.
  cache::OutputFile(path, {"a manifest", [](std::string_view) { return true; }, false}).write({text});
  // Another rank may already have added to the new file.
  can_append_ = false;
}

}  // namespace cukiln
