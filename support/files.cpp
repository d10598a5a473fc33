#include "support/files.hpp"

#include <glob.h>
#include <llvm/ADT/ScopeExit.h>
#include <llvm/ADT/SmallString.h>
#include <llvm/Support/ConvertUTF.h>
#include <llvm/Support/Error.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/Path.h>
#include <llvm/Support/raw_ostream.h>

#include <cstdlib>
#include <cukiln/error.hpp>
#include <filesystem>

#include "support/limits.hpp"

namespace cukiln {
namespace {

namespace fs = llvm::sys::fs;

/// Reads until the end or until it has `bytes`, so that an endless pipe ends too.
std::error_code read_up_to(const std::string& path, std::size_t bytes, std::string& contents) {
  fs::file_t file = fs::kInvalidFile;
  if (const std::error_code error = fs::openFileForRead(path, file)) return error;
  const auto close = llvm::make_scope_exit([&] { fs::closeFile(file); });
  for (char block[65536]; contents.size() < bytes;) {
    llvm::Expected<std::size_t> count =
        fs::readNativeFile(file, {block, std::min(sizeof block, bytes - contents.size())});
    if (!count) return llvm::errorToErrorCode(count.takeError());
    if (*count == 0) break;
    contents.append(block, *count);
  }
  return {};
}

}  // namespace

std::string read_bytes(const std::string& path, std::size_t max_bytes, std::string_view kind) {
  const auto named = [&] { return std::string(kind) + " '" + path + "'"; };
  std::uint64_t size = 0;
  std::string contents;
  if (fs::file_size(path, size) || size <= max_bytes) {
    contents.reserve(std::min<std::uint64_t>(size, max_bytes));
    if (const std::error_code error = read_up_to(path, max_bytes + 1, contents)) {
      throw Error(ErrorCode::io, "cannot read " + named() + ": " + error.message());
    }
    size = contents.size();
  }
  if (size > max_bytes) {
    throw Error(ErrorCode::limit_exceeded,
                named() + " is over the size limit of " + std::to_string(max_bytes >> 20) + " MiB");
  }
  return contents;
}

std::string read_start(const std::string& path, std::size_t bytes) {
  std::string contents;
  return read_up_to(path, bytes, contents) ? std::string() : contents;
}

std::string as_utf8(std::string text) {
  const llvm::ArrayRef<char> bytes(text.data(), text.size());
  std::string utf8;
  if (llvm::hasUTF16ByteOrderMark(bytes) && llvm::convertUTF16ToUTF8String(bytes, utf8)) return utf8;
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return text;
}

std::string read_text_file(const std::string& path, std::string_view kind) {
  return as_utf8(read_bytes(path, limits::text_file_bytes, kind));
}

void write_bytes(const std::string& path, std::string_view bytes) {
  fs::create_directories(parent_path(path));
  std::error_code error;
  llvm::raw_fd_ostream file(path, error);
  if (!error) {
    file << llvm::StringRef(bytes);
    file.close();
    error = file.error();
    file.clear_error();
  }
  if (error) throw Error(ErrorCode::io, "cannot write '" + path + "': " + error.message());
}

std::string absolute_path(const std::string& path) {
  llvm::SmallString<256> result(path);
  fs::make_absolute(result);
  llvm::sys::path::remove_dots(result);
  return std::string(result);
}

std::string real_path(const std::string& path) {
  llvm::SmallString<256> result;
  return fs::real_path(path, result) ? std::string() : std::string(result);
}

std::string parent_path(const std::string& path) { return llvm::sys::path::parent_path(path).str(); }

std::string join_path(const std::string& folder, const std::string& name) {
  return std::filesystem::path(folder) / name;
}

std::vector<std::string> matching_paths(const std::string& folder, const std::string& pattern) {
  std::string literal;
  for (const char c : folder) {
    if (llvm::StringRef("*?[\\").contains(c)) literal += '\\';
    literal += c;
  }
  glob_t found{};
  const auto release = llvm::make_scope_exit([&] { ::globfree(&found); });
  if (::glob(join_path(literal, pattern).c_str(), 0, nullptr, &found) != 0) return {};
  return {found.gl_pathv, found.gl_pathv + found.gl_pathc};
}

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::vector<std::string> split_list(std::string_view list, char separator) {
  llvm::SmallVector<llvm::StringRef> items;
  llvm::StringRef(list).split(items, separator, -1, false);
  return {items.begin(), items.end()};
}

}  // namespace cukiln
