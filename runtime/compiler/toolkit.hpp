// NVRTC and the CUDA headers on this machine, identified without opening the library.
#pragma once

#include <string>
#include <vector>

namespace cukiln::compiler {

constexpr int oldest_nvrtc = 12080;

struct NvrtcInstall {
  std::string path;
  /// The companion library that NVRTC opens by name; empty when it is not beside it.
  std::string builtins_path;
  /// From the files' names, such as 13000; 0 when they do not say.
  int version = 0;
  std::string build_id;

  /// As it enters the artifact key.
  std::string description() const;
};

/// The library at `chosen` (a file or its folder), or if that is empty the best one installed.
/// Throws nvrtc_missing.
NvrtcInstall find_nvrtc(const std::string& chosen);

/// The first of `candidates` whose cubins a driver for this major CUDA version loads, or else the first.
const NvrtcInstall& prefer_loadable(const std::vector<NvrtcInstall>& candidates, int driver_major);

struct ToolkitHeaders {
  std::vector<std::string> folders;
  /// As it enters the artifact key, such as "CUDA 13000, CCCL 3000001".
  std::string version;
};

/// The folders that the user named, then those that belong with `nvrtc`.
ToolkitHeaders find_toolkit_headers(const NvrtcInstall& nvrtc, const std::vector<std::string>& named);

/// Whether an include folder is a CUDA toolkit's. Those are versioned, not scanned.
bool is_toolkit_folder(const std::string& folder);

/// "13.0" for 13000.
std::string cuda_version_text(int version);

}  // namespace cukiln::compiler
