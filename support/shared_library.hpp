// The one way to open a shared library. Header-only, so that the compile worker needs nothing else.
#pragma once

#include <dlfcn.h>

#include <filesystem>
#include <string>
#include <vector>

namespace cukiln {

/// Never closed: these libraries keep threads, callbacks and exit handlers.
class SharedLibrary {
 public:
  SharedLibrary() = default;
  explicit SharedLibrary(const std::string& name, int mode = RTLD_NOW)
      : handle_(::dlopen(name.c_str(), mode | RTLD_LOCAL)) {
    if (const char* why = handle_ == nullptr ? ::dlerror() : nullptr) failure_ = why;
  }

  static SharedLibrary if_loaded(const std::string& name) {
    return SharedLibrary(name, RTLD_LAZY | RTLD_NOLOAD);
  }

  /// The first name that the process has loaded, or else that one of the folders has. An empty folder stands
  /// for the system's search.
  static SharedLibrary find(const std::vector<std::string>& names, const std::vector<std::string>& folders) {
    for (const std::string& name : names) {
      if (SharedLibrary library = if_loaded(name)) return library;
    }
    for (const std::string& name : names) {
      for (const std::string& folder : folders) {
        if (SharedLibrary library(std::filesystem::path(folder) / name); library) return library;
      }
    }
    return {};
  }

  explicit operator bool() const { return handle_ != nullptr; }
  const std::string& failure() const { return failure_; }
  void* handle() const { return handle_; }

  /// Null if there is no such symbol.
  template <class Function = void>
  Function* symbol(const char* name) const {
    return handle_ == nullptr ? nullptr : reinterpret_cast<Function*>(::dlsym(handle_, name));
  }
  template <class Function>
  bool bind(Function*& function, const char* name) {
    function = symbol<Function>(name);
    if (function == nullptr && failure_.empty()) failure_ = std::string("undefined symbol: ") + name;
    return function != nullptr;
  }

 private:
  void* handle_ = nullptr;
  std::string failure_;
};

}  // namespace cukiln
