// Makes NVRTC ask cuKiln for its files. It has no interface for that, so its own table of imported functions
// is pointed here. No other library is touched, and on any thread without a ServedFiles the calls pass
// through.
#pragma once

#include <string>
#include <unordered_map>

#include "runtime/compiler/job.hpp"

namespace cukiln::compiler {

/// Redirects the calls with which a library from dlopen finds and opens files.
void hook_file_calls(void* library);

/// While it lives, this thread's hooked calls are answered by `server`, once for each path.
class ServedFiles {
 public:
  explicit ServedFiles(const FileServer& server);
  ServedFiles(const ServedFiles&) = delete;
  ServedFiles& operator=(const ServedFiles&) = delete;
  ~ServedFiles();

  const ServedFile& file(const char* path);
  bool was_opened_through() const { return opened_; }
  void note_open() { opened_ = true; }

 private:
  const FileServer& server_;
  std::unordered_map<std::string, ServedFile> known_;
  bool opened_ = false;
};

}  // namespace cukiln::compiler
