#pragma once

#include <string>
#include <string_view>

#include "runtime/compiler/request.hpp"
#include "runtime/source/view.hpp"

namespace cukiln::compiler {

/// One kernel's folder below CUKILN_DUMP_DIR. Its methods throw io.
class Dump {
 public:
  Dump(const std::string& dump_dir, const Request& request);

  std::string source_folder() const { return folder_; }
  /// The source and the headers that a compiler read, where line information expects them.
  void write_sources(const source::View& view) const;
  /// Writes kernel.<extension>.
  void write(const char* extension, std::string_view bytes) const;
  /// Its log and cubin.
  void write_entry(const cache::Entry& entry) const;
  bool has(const char* extension) const;

 private:
  std::string folder_;
};

}  // namespace cukiln::compiler
