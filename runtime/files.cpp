#include "runtime/files.hpp"

#include <glob.h>
#include <llvm/ADT/ScopeExit.h>
#include <llvm/ADT/SmallString.h>
#include <llvm/Support/ConvertUTF.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/Path.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cukiln/error.hpp>
#include <system_error>

namespace cukiln {
namespace {

/// Reads until the end or until it has `bytes`. Returns errno, or 0.
int read_up_to(const std::string& path, std::size_t bytes, std::string& contents) {
  std::FILE* file = std::fopen(path.c_str(), "rbe");
  if (file == nullptr) return errno;
  const auto close = llvm::make_scope_exit([&] { std::fclose(file); });
  char block[65536];
  while (contents.size() < bytes && std::feof(file) == 0) {
    contents.append(block, std::fread(block, 1, std::min(sizeof block, bytes - contents.size()), file));
    if (std::ferror(file) != 0) return errno;
  }
  return 0;
}

}  // namespace

std::string read_bytes(const std::string& path, std::size_t max_bytes, std::string_view kind) {
  const auto named = [&] { return std::string(kind) + " '" + path + "'"; };
  std::uint64_t size = 0;
  std::string contents;
  if (llvm::sys::fs::file_size(path, size) || size <= max_bytes) {
    contents.reserve(std::min<std::uint64_t>(size, max_bytes));
    if (const int error = read_up_to(path, max_bytes + 1, contents)) {
      throw Error(ErrorCode::io, "cannot read " + named() + ": " + std::generic_category().message(error));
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
  return read_up_to(path, bytes, contents) == 0 ? contents : std::string();
}

std::string without_byte_order_mark(std::string text) {
  const llvm::ArrayRef<char> bytes(text.data(), text.size());
  std::string utf8;
  if (llvm::hasUTF16ByteOrderMark(bytes) && llvm::convertUTF16ToUTF8String(bytes, utf8)) return utf8;
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return text;
}

void write_bytes(const std::string& path, std::string_view bytes) {
  llvm::sys::fs::create_directories(parent_path(path));
  std::FILE* file = std::fopen(path.c_str(), "wbe");
  const bool written = file != nullptr && std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size();
  if (file == nullptr || std::fclose(file) != 0 || !written) {
    throw Error(ErrorCode::io, "cannot write '" + path + "': " + std::generic_category().message(errno));
  }
}

std::string absolute_path(const std::string& path) {
  llvm::SmallString<256> result(path);
  llvm::sys::fs::make_absolute(result);
  llvm::sys::path::remove_dots(result);
  return std::string(result);
}

std::string real_path(const std::string& path) {
  llvm::SmallString<256> result;
  return llvm::sys::fs::real_path(path, result) ? std::string() : std::string(result);
}

std::string parent_path(const std::string& path) { return llvm::sys::path::parent_path(path).str(); }

std::string join_path(const std::string& folder, const std::string& name) {
  if (folder.empty() || name.starts_with('/')) return name;
  return folder + (folder.ends_with('/') ? "" : "/") + name;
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
