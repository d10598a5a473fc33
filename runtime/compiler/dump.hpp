#pragma once

#include <string>
#include <string_view>

#include "runtime/request.hpp"

namespace cukiln::compiler {

/// One kernel's folder below CUKILN_DUMP_DIR. Its methods throw io.
class Dump {
 public:
  Dump(const std::string& dump_dir, const Request& request);

  std::string source_folder() const { return folder_ + "/src"; }
  void write_sources() const;
  /// Writes kernel.<extension>.
  void write(const char* extension, std::string_view bytes) const;
  bool has(const char* extension) const;

 private:
  const Request& request_;
  std::string folder_;
};

}  // namespace cukiln::compiler
