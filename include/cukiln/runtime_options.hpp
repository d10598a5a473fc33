#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace cukiln {

enum class OnMiss { compile, warn, fail };
enum class OnFault { fail, log };
enum class CompilerMode { worker, in_process };
enum class DebugInfo { none, lineinfo, device };
enum class LogLevel { trace, debug, info, warn, error, off };

/// Each option that is left unset is read from the variable named beside it.
struct RuntimeOptions {
  std::optional<std::string> cache_dir;                      ///< CUKILN_CACHE_DIR
  std::optional<std::uint64_t> cache_max_bytes;              ///< CUKILN_CACHE_MAX_SIZE
  std::optional<std::vector<std::string>> bundles;           ///< CUKILN_BUNDLES
  std::optional<OnMiss> on_miss;                             ///< CUKILN_ON_MISS
  std::optional<std::string> record;                         ///< CUKILN_RECORD
  std::optional<std::string> remote;                         ///< CUKILN_REMOTE
  std::optional<std::string> remote_key;                     ///< CUKILN_REMOTE_KEY
  std::optional<std::string> nvrtc;                          ///< CUKILN_NVRTC
  std::optional<CompilerMode> compiler;                      ///< CUKILN_COMPILER
  std::optional<int> jobs;                                   ///< CUKILN_JOBS
  std::optional<std::chrono::milliseconds> compile_timeout;  ///< CUKILN_COMPILE_TIMEOUT
  std::optional<std::chrono::milliseconds> lock_timeout;     ///< CUKILN_LOCK_TIMEOUT
  std::optional<DebugInfo> debug;                            ///< CUKILN_DEBUG
  std::optional<std::string> dump_dir;                       ///< CUKILN_DUMP_DIR
  /// CUKILN_PORTABLE: shipped operations take the paths that they use on sm_80, whatever the GPU.
  std::optional<bool> portable;
  /// CUKILN_TUNING: a file written by `cukiln tune`.
  std::optional<std::string> tuning;
  std::optional<LogLevel> log_level;  ///< CUKILN_LOG
  /// Receives the log in place of standard error. May be called from any thread.
  std::function<void(LogLevel, std::string_view)> log_sink;
  std::optional<std::string> nvcc;  ///< CUKILN_NVCC
  /// CUKILN_ON_FAULT: with `log`, no call throws for a fault in device memory; see Runtime::take_faults.
  std::optional<OnFault> on_fault;
  /// CUKILN_BATCH_INVARIANT: no operation lets the bits of a row or sequence depend on the rest of its batch.
  std::optional<bool> batch_invariant;
};

}  // namespace cukiln
