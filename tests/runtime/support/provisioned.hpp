// What `scripts/provision.sh --tests` unpacks. A variable names each instead where it lies elsewhere.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>

namespace cukiln::test {

/// Empty when it is in neither place.
inline std::string provisioned(const char* variable, const char* below_deps) {
  if (const char* chosen = std::getenv(variable)) return chosen;
  const std::string path = std::string(CUKILN_DEPS_DIR "/") + below_deps;
  return std::filesystem::exists(path) ? path : "";
}

inline std::string old_nvrtc() {
  return provisioned("CUKILN_TEST_OLD_NVRTC", "old-nvrtc/nvidia/cuda_nvrtc/lib/libnvrtc.so.12");
}
inline std::string cutlass_headers() {
  return provisioned("CUKILN_TEST_CUTLASS", "cutlass/cutlass_library/source/include");
}

}  // namespace cukiln::test
