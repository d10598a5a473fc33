// NVRTC as a program without cuKiln would call it.
#pragma once

#include <dlfcn.h>
#include <nvrtc.h>

#include <cukiln/runtime.hpp>

#include "testing/rigs/scratch.hpp"

namespace cukiln::test {

class PlainNvrtc {
 public:
  explicit PlainNvrtc(const CompilerInfo& info) : version_(info.version) {
    for (const auto& file :
         std::filesystem::directory_iterator(std::filesystem::path(info.path).parent_path())) {
      if (file.path().filename().string().starts_with("libnvrtc-builtins.so."))
        ::dlopen(file.path().c_str(), RTLD_LAZY);
    }
    library_ = ::dlopen(info.path.c_str(), RTLD_LAZY);
  }

  /// Empty if it does not compile.
  std::string cubin(const std::string& path, std::vector<std::string> options) const {
    options.insert(options.end(), {"-std=c++20", "-default-device", "-arch=sm_90a", "-Xptxas=-v"});
    if (version_ >= 12090) options.emplace_back("--no-cache");
    std::vector<const char*> words;
    words.reserve(options.size());
    for (const std::string& option : options) words.push_back(option.c_str());
#define CUKILN_CALL(name) reinterpret_cast<decltype(&(name))>(::dlsym(library_, #name))
    nvrtcProgram program = nullptr;
    CUKILN_CALL(nvrtcCreateProgram)(&program, read_file(path).c_str(), path.c_str(), 0, nullptr, nullptr);
    std::size_t size = 0;
    if (CUKILN_CALL(nvrtcCompileProgram)(program, words.size(), words.data()) == NVRTC_SUCCESS)
      CUKILN_CALL(nvrtcGetCUBINSize)(program, &size);
    std::string bytes(size, '\0');
    if (size != 0) CUKILN_CALL(nvrtcGetCUBIN)(program, bytes.data());
    CUKILN_CALL(nvrtcDestroyProgram)(&program);
#undef CUKILN_CALL
    return bytes;
  }

 private:
  void* library_;
  int version_;
};

}  // namespace cukiln::test
