#include "runtime/compiler/dump.hpp"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FileSystem.h>

#include "cache/files.hpp"
#include "runtime/files.hpp"
#include "runtime/source/template_data.hpp"

namespace cukiln::compiler {
namespace {

/// Atomic, since the ranks of a job dump the same files while a profiler reads them.
void dump_file(const std::string& path, std::string_view bytes) {
  llvm::sys::fs::create_directories(parent_path(path));
  cache::replace_file(cache::FileSystem::real(), path, {bytes});
}

}  // namespace

Dump::Dump(const std::string& dump_dir, const Request& request) : request_(request) {
  std::string name =
      llvm::StringRef(request.specialization.instantiation()).split('<').first.take_back(64).str();
  std::replace_if(
      name.begin(), name.end(), [](char c) { return !llvm::isAlnum(c); }, '_');
  folder_ = join_path(dump_dir, name + "-" + request.target.name() + "-" + request.key.hex().substr(0, 16));
}

void Dump::write_sources() const {
  const auto write_source = [&](const std::string& name, const std::string& text) {
    // An untouched file keeps the time that line information has recorded for it.
    const std::string path = join_path(source_folder(), name);
    if (text.empty() || read_start(path, text.size() + 1) != text) dump_file(path, text);
  };
  for (const source::File& file : request_.specialization.source().data().files)
    write_source(file.name, file.text);
  if (request_.needs_device_types()) {
    write_source(source::types_header, source::builtin_headers().at(source::types_header));
  }
}

void Dump::write(const char* extension, std::string_view bytes) const {
  dump_file(folder_ + "/kernel." + extension, bytes);
}

bool Dump::has(const char* extension) const {
  return llvm::sys::fs::exists(folder_ + "/kernel." + extension);
}

}  // namespace cukiln::compiler
