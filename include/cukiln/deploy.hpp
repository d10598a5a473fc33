// Compiling ahead of deployment, and never while serving. docs/deployment.md walks through it.
#pragma once

#include <cstddef>
#include <cukiln/catalogue.hpp>
#include <cukiln/runtime.hpp>
#include <functional>
#include <string>
#include <vector>

namespace cukiln {

/// One binary to be had.
struct Variant {
  Specialization specialization;
  Target target;
};

struct Failure {
  /// The variant, or the place in the manifest when the entry could not be expanded.
  std::string what;
  Error error;
};

struct ManifestOptions {
  /// Expands "op" entries, as `&cukiln::ops::catalogue()` does. Without one they are an error.
  const Catalogue* catalogue = nullptr;
  /// In place of the manifest's "archs". An entry with its own keeps those that are among these.
  std::vector<Target> targets;
};

struct Manifest {
  /// In the manifest's order, without repeats.
  std::vector<Variant> variants;
  /// Entries that are well formed but whose source cannot be read or whose operation lacks an architecture.
  std::vector<Failure> failures;
};

/// Reads and expands a manifest, with no compiler and no GPU. Throws io, limit_exceeded, or invalid_file with
/// the line and column.
CUKILN_API Manifest read_manifest(Runtime& runtime, const std::string& path,
                                  const ManifestOptions& options = {});

enum class Outcome { compiled, cached, failed, pending };

constexpr const char* name_of(Outcome outcome) {
  constexpr const char* names[] = {"compiled", "cached", "failed", "pending"};
  return names[static_cast<int>(outcome)];
}

struct PrecompileProgress {
  const Variant& variant;
  Outcome outcome;
  std::size_t done;
  std::size_t total;
};

struct PrecompileOptions {
  /// A bundle to write, which happens only if nothing failed.
  std::string bundle;
  /// Looks each variant up, and compiles and writes nothing.
  bool dry_run = false;
  /// Takes every `shards`th variant. Both 0 to N - 1 and 1 to N cover a manifest exactly once.
  int shard = 0;
  int shards = 1;
  /// Called on the calling thread as each variant ends. What it throws stops the run and passes through.
  std::function<void(const PrecompileProgress&)> on_progress;
};

struct PrecompileReport {
  std::size_t compiled = 0;
  std::size_t cached = 0;
  /// What a dry run would have compiled.
  std::size_t pending = 0;
  std::vector<Failure> failures;
};

/// Compiles into the cache, RuntimeOptions::jobs at a time, frozen or not. A variant that fails is reported
/// and the rest go on. Throws nvrtc_missing, or io if the bundle cannot be written.
CUKILN_API PrecompileReport precompile(Runtime& runtime, const Manifest& manifest,
                                       const PrecompileOptions& options = {});

struct PreloadOptions {
  /// Expands a manifest's "op" entries, and finds those of a bundle that are stale.
  const Catalogue* catalogue = nullptr;
  /// Each is loaded in its current context, or else its primary one. By default the current device.
  std::vector<int> devices;
};

struct PreloadReport {
  /// Kernels that are now loaded, counted once for each device.
  std::size_t loaded = 0;
  /// Kernels that a bundle should have served and cannot, such as those of another release. Each is logged
  /// too.
  std::vector<std::string> stale;
};

/// Loads every kernel of a manifest or a bundle for each device's architecture, so that no later call loads.
/// A manifest's kernels are compiled if need be and if the runtime is not frozen. After an error the rest are
/// still loaded, and then it is thrown.
CUKILN_API PreloadReport preload(Runtime& runtime, const std::string& manifest_or_bundle,
                                 const PreloadOptions& options = {});

struct FreezeOptions {
  /// Log a warning and go on, in place of throwing `frozen`.
  bool warn_only = false;
  /// Also forbid loading a kernel, which waits for those that are running.
  bool forbid_loads = false;
};

/// From now on a request that needs a compile throws `frozen` at once, with its manifest entry.
CUKILN_API void freeze(Runtime& runtime, const FreezeOptions& options = {});

/// Allows compiles and loads again.
CUKILN_API void unfreeze(Runtime& runtime);

}  // namespace cukiln
