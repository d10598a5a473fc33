#include "cache/output_file.hpp"

#include <fcntl.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/raw_ostream.h>
#include <unistd.h>

#include <cukiln/detail/text.hpp>
#include <filesystem>

namespace cukiln::cache {
namespace {

namespace fs = std::filesystem;

/// The shell has opened these already, and what it opened is the destination.
bool names_a_descriptor(const std::string& path) {
  return path == "/dev/stdout" || path == "/dev/stderr" || path.starts_with("/dev/fd/");
}

void write_to_stream(const std::string& path, const std::vector<std::string_view>& pieces) {
  std::error_code error;
  llvm::raw_fd_ostream stream(path, error, llvm::sys::fs::OF_Append);
  if (!error) {
    for (const std::string_view piece : pieces) stream << piece;
    stream.flush();
    error = stream.error();
    stream.clear_error();
  }
  if (error) detail::fail(ErrorCode::io, "cannot write ", path, ": ", error.message());
}

}  // namespace

std::string link_target(const std::string& path) {
  constexpr int max_links = 40;
  fs::path target = path;
  for (int links = 0; links < max_links; ++links) {
    std::error_code not_a_link;
    const fs::path next = fs::read_symlink(target, not_a_link);
    if (not_a_link) return target;
    target = target.parent_path() / next;
  }
  detail::fail(ErrorCode::io, "cannot write ", path, ": its links form a loop");
}

OutputFile::OutputFile(const std::string& path, const OutputKind& kind,
                       const std::vector<std::string>& inputs)
    : path_(names_a_descriptor(path) ? path : link_target(path)) {
  const auto refuse = [&](const auto&... cause) {
    detail::fail(ErrorCode::invalid_argument, "cannot write ", kind.name, " to ", path, ": ", cause...);
  };
  FileSystem& files = FileSystem::real();
  struct stat status {};
  if (files.stat(path_, status) != 0) return;
  is_stream_ = names_a_descriptor(path) || S_ISCHR(status.st_mode) || S_ISFIFO(status.st_mode);
  if (S_ISDIR(status.st_mode))
    detail::fail(ErrorCode::io, "cannot write ", kind.name, " to ", path, ": it is a directory");
  if (is_stream_ ? !kind.may_stream : !S_ISREG(status.st_mode)) refuse("it is a device, a pipe or a socket");
  if (!S_ISREG(status.st_mode)) return;
  for (const std::string& input : inputs) {
    if (llvm::sys::fs::equivalent(input, path_)) refuse("that would overwrite the input ", input);
  }
  if (is_stream_ || status.st_size == 0) return;
  constexpr std::size_t telling_bytes = 4096;
  const std::optional<File> file = File::open(files, path_, O_RDONLY);
  if (file && !kind.starts_like_one(file->read(0, telling_bytes)))
    refuse("it holds something else; choose another name, or remove it first");
}

void OutputFile::write(const std::vector<std::string_view>& pieces, FileSystem& files) const {
  if (is_stream_) return write_to_stream(path_, pieces);
  struct stat old {};
  replace_file(files, path_, pieces,
               files.stat(path_, old) == 0 ? std::optional(old.st_mode & 0777) : std::nullopt);
  // A rename is durable only once its folder is. One that may be written but not read cannot be synced.
  const std::string folder = fs::absolute(path_).parent_path();
  if (::access(folder.c_str(), R_OK) != 0) return;
  if (std::optional<File> opened = File::open(files, folder, O_RDONLY | O_DIRECTORY))
    opened->sync_and_close();
}

}  // namespace cukiln::cache
