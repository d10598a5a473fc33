#pragma once

#include <cukiln/export.hpp>
#include <stdexcept>
#include <string>
#include <utility>

namespace cukiln {

/// The numbers are stable: the C API returns them.
enum class ErrorCode : int {
  invalid_argument = 1,    ///< a wrong option, dtype, shape, stride or device
  compile_failed = 2,      ///< see Error::log
  unknown_kernel = 3,      ///< the source has no such kernel
  unsupported_target = 4,  ///< the compiler, the GPU or the operation lacks this architecture
  nvrtc_missing = 5,
  no_gpu = 6,
  driver_too_old = 7,
  driver_failed = 8,
  signature_mismatch = 9,  ///< a launch's arguments differ from the kernel's parameters
  timeout = 10,
  worker_failed = 11,  ///< the compile worker crashed, was killed or could not start
  frozen = 12,         ///< a compile or load was forbidden; see Error::manifest_entry
  io = 13,
  limit_exceeded = 14,
  invalid_file = 15,  ///< a malformed manifest, bundle, test list or tuning file
  cancelled = 16,
  out_of_memory = 17,
  internal = 18,
  device_fault = 19,  ///< an earlier operation met a bad value in device memory; this call launched nothing
};

constexpr const char* name_of(ErrorCode code) {
  constexpr const char* names[] = {"invalid_argument",
                                   "compile_failed",
                                   "unknown_kernel",
                                   "unsupported_target",
                                   "nvrtc_missing",
                                   "no_gpu",
                                   "driver_too_old",
                                   "driver_failed",
                                   "signature_mismatch",
                                   "timeout",
                                   "worker_failed",
                                   "frozen",
                                   "io",
                                   "limit_exceeded",
                                   "invalid_file",
                                   "cancelled",
                                   "out_of_memory",
                                   "internal",
                                   "device_fault"};
  return names[static_cast<int>(code) - 1];
}

/// The only exception that cuKiln throws. `what()` says what was found and what is needed.
class CUKILN_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message, std::string log = {}, std::string manifest_entry = {})
      : std::runtime_error(message),
        code_(code),
        log_(std::move(log)),
        manifest_entry_(std::move(manifest_entry)) {}

  ErrorCode code() const noexcept { return code_; }
  /// The compiler's output, when a compile failed.
  const std::string& log() const noexcept { return log_; }
  /// The JSON object to add to a manifest, when a frozen runtime missed.
  const std::string& manifest_entry() const noexcept { return manifest_entry_; }

 private:
  ErrorCode code_;
  std::string log_;
  std::string manifest_entry_;
};

}  // namespace cukiln
