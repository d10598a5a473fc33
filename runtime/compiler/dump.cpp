#include "runtime/compiler/dump.hpp"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FileSystem.h>

#include "cache/files.hpp"
#include "support/files.hpp"

namespace cukiln::compiler {
namespace {

/// Atomic, since the ranks of a job dump the same files while a profiler reads them.
void dump_file(const std::string& path, std::string_view bytes) {
  llvm::sys::fs::create_directories(parent_path(path));
  cache::replace_file(cache::FileSystem::real(), path, {bytes});
}

}  // namespace

Dump::Dump(const std::string& dump_dir, const Request& request) {
  std::string name = llvm::StringRef(request.name()).split('<').first.take_back(64).str();
  std::replace_if(
      name.begin(), name.end(), [](char c) { return !llvm::isAlnum(c); }, '_');
  folder_ = join_path(dump_dir, name + "-" + request.target.name() + "-" + request.key.hex().substr(0, 16));
}

void Dump::write_sources(const source::View& view) const {
  const auto write_source = [&](const source::Spot& spot, const source::File& file) {
    const std::string path = join_path(folder_, source::path_of(spot));
    if (!source::normalized(path).starts_with(source::normalized(folder_) + "/")) return;
    // An untouched file keeps the time that a profiler has seen.
    const std::string& text = file.text->bytes;
    if (text.empty() || read_start(path, text.size() + 1) != text) dump_file(path, text);
  };
  const source::FileTree& tree = view.data().tree;
  write_source({source::Place::source, 0, tree.source_name()}, tree.source());
  for (const auto& [spot, file] : view.seen()) {
    if (file) write_source(spot, *file);
  }
}

void Dump::write(const char* extension, std::string_view bytes) const {
  dump_file(folder_ + "/kernel." + extension, bytes);
}

void Dump::write_entry(const cache::Entry& entry) const {
  write("log", entry.log);
  write("cubin", entry.cubin);
}

bool Dump::has(const char* extension) const {
  return llvm::sys::fs::exists(folder_ + "/kernel." + extension);
}

}  // namespace cukiln::compiler
