// The compilers, the linker and the CUDA headers on this machine, identified without running any.
#pragma once

#include <cukiln/target.hpp>
#include <optional>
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

/// Whether NVRTC or nvcc of this version compiles for a target, judged without running it.
bool knows(int version, Target target);

/// The library at `chosen` (a file or its folder), or if that is empty the best one installed: one that knows
/// `target`, and whose cubins the driver loads. Throws nvrtc_missing.
NvrtcInstall find_nvrtc(const std::string& chosen, std::optional<Target> target = {});

struct ToolkitHeaders {
  /// Searched after the user's folders.
  std::vector<std::string> folders;
  /// Of the first runtime headers that a search finds, such as 13000; 0 without any.
  int release = 0;
  /// As it enters the artifact key, such as "CUDA 13000, CCCL 3000001".
  std::string version;
};

/// The headers of `nvrtc`'s release, or else the nearest. `named` are the user's folders that hold a toolkit.
ToolkitHeaders find_toolkit_headers(const NvrtcInstall& nvrtc, const std::vector<std::string>& named);

/// nvcc or nvJitLink.
struct Tool {
  std::string path;
  /// Such as 13000; 0 when its files do not say.
  int version = 0;
  /// As it enters the artifact key.
  std::string description;
};

/// The program at `chosen`, or if that is empty the one in CUDA_HOME, on PATH or in a toolkit. Throws
/// nvrtc_missing.
Tool find_nvcc(const std::string& chosen);

/// The nvJitLink nearest to `compiler` (a path) that links objects of its `version`. Throws nvrtc_missing.
Tool find_linker(const std::string& compiler, int version);

/// "13.0" for 13000.
std::string cuda_version_text(int version);

}  // namespace cukiln::compiler
