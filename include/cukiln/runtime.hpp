#pragma once

#include <chrono>
#include <cukiln/binary.hpp>
#include <cukiln/counters.hpp>
#include <cukiln/device.hpp>
#include <cukiln/error.hpp>
#include <cukiln/export.hpp>
#include <cukiln/faults.hpp>
#include <cukiln/kernel.hpp>
#include <cukiln/runtime_options.hpp>
#include <cukiln/template.hpp>
#include <functional>
#include <future>
#include <memory>
#include <string>
#include <vector>

namespace cukiln {

struct CompilerInfo {
  std::string path;
  /// Such as 13000 for 13.0.
  int version = 0;
  std::string build_id;
  /// Compute capabilities times ten.
  std::vector<int> architectures;
  /// Where the toolkit's headers are; empty without them.
  std::vector<std::string> include_dirs;
};

/// Turns specialisations into binaries and loaded kernels, and never does the same work twice. Thread-safe.
class CUKILN_API Runtime {
 public:
  /// Options left unset come from the environment. Starts no thread or process and touches no driver.
  explicit Runtime(RuntimeOptions options = {});
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  ~Runtime();

  /// The binary from memory, a bundle, the disk, the fleet or the compiler, in that order. Needs no GPU.
  BinaryPtr compile(const Specialization& specialization, Target target);
  /// Throws `timeout` when the binary takes longer. The work goes on, for a later call to find.
  BinaryPtr compile(const Specialization& specialization, Target target, std::chrono::milliseconds timeout);
  /// The same without waiting; it never loads. Identical requests may share a future, and so its Error:
  /// catch that by const reference.
  std::shared_future<BinaryPtr> compile_async(const Specialization& specialization, Target target);

  /// The target that serves kernels which go together on a GPU: the most specific that it loads and for which
  /// a bundle has them all, or else the one to compile for. `kernels_for` may throw for a target that it
  /// lacks.
  Target target_for(const DeviceInfo& device,
                    const std::function<std::vector<Specialization>(Target)>& kernels_for);
  Target target_for(const DeviceInfo& device, const Specialization& specialization);

  /// Finds or compiles for the GPU that runs `stream`, and loads there. A first load waits for running
  /// kernels.
  Kernel kernel(const Specialization& specialization, Stream stream = nullptr);
  Kernel kernel(const Specialization& specialization, Stream stream, Target target);
  /// The kernel if it is loaded for that GPU. Otherwise an empty one, at once, and its binary is fetched or
  /// compiled in the background. Never loads.
  Kernel try_kernel(const Specialization& specialization, Stream stream = nullptr);

  /// Collects the faults that kernels have reported so far, on any stream or in any graph. Waits for nothing.
  std::vector<Fault> take_faults();

  /// The NVRTC in use. Throws nvrtc_missing, with the places that were searched.
  CompilerInfo compiler_info();
  /// Whether that NVRTC compiles for `target`.
  bool can_compile(Target target);
  /// PTX for reading. Always compiles, so a frozen runtime refuses; stores nothing.
  std::string ptx(const Specialization& specialization, Target target);

  /// The options in force, with the environment and the defaults filled in.
  const RuntimeOptions& options() const;
  Counters counters() const;

  /// State that a library built on cuKiln keeps for as long as this runtime lives. `make` runs once per
  /// `tag`, which is any address of the library's own; later calls take no lock.
  void* attachment(const void* tag, std::shared_ptr<void> (*make)(Runtime&));

  struct State;
  State& state() const { return *state_; }

 private:
  std::shared_ptr<State> state_;
};

namespace detail {

/// Where the kernels of one call report. `operation` lives for good.
CUKILN_API FaultSink fault_sink(Runtime& runtime, Stream stream, const char* operation);
/// Throws device_fault if the stream has one, unless it is being captured or faults are only logged.
CUKILN_API void raise_faults(Runtime& runtime, Stream stream);
/// For a runtime that outlives its process.
CUKILN_API void log_uncollected_faults(Runtime& runtime);

}  // namespace detail

}  // namespace cukiln
