#include <llvm/ADT/ScopeExit.h>
#include <llvm/Support/FileSystem.h>

#include <cukiln/deploy.hpp>
#include <cukiln/detail/text.hpp>
#include <deque>

#include "cache/bundle.hpp"
#include "runtime/runtime_state.hpp"
#include "support/files.hpp"

namespace cukiln {
namespace {

struct Finished {
  std::size_t index;
  Outcome outcome = Outcome::pending;
  cache::Entry entry;
  std::optional<Error> error;
};

/// Bypasses the memory tier, so that a large manifest's cubins do not pile up there, and the bundles, which
/// another compiler may have built.
Finished build_variant(Runtime::State& state, std::size_t index, const Variant& variant,
                       const PrecompileOptions& options) {
  const bool dry_run = options.dry_run;
  Finished finished{index};
  try {
    const Request request(variant.specialization, variant.target, *state.options.debug);
    Tiers& tiers = state.resolver().tiers();
    std::optional<cache::Found> found =
        dry_run ? tiers.find_built(request, OnMiss::fail) : tiers.build(request, OnMiss::compile);
    if (!found) return finished;
    finished.outcome = found->origin == Origin::compiled ? Outcome::compiled : Outcome::cached;
    if (!found->entry.vouched && !options.bundle.empty())
      detail::fail(ErrorCode::io, "it cannot go into a bundle, since what its compiler read is not certain");
    if (found->origin == Origin::disk && !dry_run) tiers.seed_fleet(request, found->entry);
    // A hit may have been stored under other names, and a bundle must depend on its manifest alone.
    finished.entry = std::move(found->entry);
    finished.entry.key = artifact_key(request.key, finished.entry.inputs);
    finished.entry.inputs.parts = request.inputs().parts;
    finished.entry.manifest_entry = request.stored_manifest_entry();
  } catch (const Error& error) {
    finished.error = error;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    finished.error = Error(ErrorCode::internal, error.what());
  }
  if (finished.error) finished.outcome = Outcome::failed;
  return finished;
}

/// Carries results from the threads that compile to the one that reports.
class FinishedQueue {
 public:
  void push(Finished finished) {
    const std::lock_guard lock(mutex_);
    items_.push_back(std::move(finished));
    arrived_.notify_one();
  }

  /// Allocates nothing.
  void report_no_memory() {
    const std::lock_guard lock(mutex_);
    out_of_memory_ = true;
    arrived_.notify_one();
  }

  Finished pop() {
    std::unique_lock lock(mutex_);
    arrived_.wait(lock, [&] { return out_of_memory_ || !items_.empty(); });
    if (out_of_memory_) throw std::bad_alloc();
    Finished finished = std::move(items_.front());
    items_.pop_front();
    return finished;
  }

 private:
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<Finished> items_;
  bool out_of_memory_ = false;
};

std::vector<const Variant*> shard_of(const Manifest& manifest, const PrecompileOptions& options) {
  detail::require(options.shards >= 1 && options.shard >= 0 && options.shard <= options.shards,
                  "the shard is ", options.shard, "/", options.shards,
                  "; expected I/N with N at least 1 and I from 0 to N");
  std::vector<const Variant*> variants;
  for (std::size_t at = options.shard % options.shards; at < manifest.variants.size(); at += options.shards) {
    variants.push_back(&manifest.variants[at]);
  }
  return variants;
}

/// Before the compiles, not after an hour of them.
void prepare_bundle_folder(const std::string& bundle) {
  const cache::OutputFile checked(bundle, cache::BundleWriter::output_kind);
  const std::string folder = parent_path(cache::link_target(absolute_path(bundle)));
  std::error_code error = llvm::sys::fs::create_directories(folder);
  if (!error) error = llvm::sys::fs::access(folder + "/.", llvm::sys::fs::AccessMode::Write);
  if (error) detail::fail(ErrorCode::io, "cannot write the bundle '", bundle, "': ", error.message());
}

PrecompileReport build_all(Runtime& runtime, const Manifest& manifest, const PrecompileOptions& options) {
  const std::vector<const Variant*> variants = shard_of(manifest, options);
  const bool writes_bundle = !options.bundle.empty() && !options.dry_run;
  // A shard may be empty, so that a job array can be larger than its manifest.
  detail::require(!writes_bundle || !manifest.variants.empty() || !manifest.failures.empty(), "the bundle ",
                  options.bundle,
                  " would be empty: the manifest has no kernel for the architectures asked for");
  if (writes_bundle) prepare_bundle_folder(options.bundle);

  FinishedQueue results;
  std::atomic<bool> stopped{false};
  TaskQueue threads(*runtime.options().jobs);
  const auto stop = llvm::make_scope_exit([&] { stopped = true; });
  for (std::size_t index = 0; index < variants.size(); ++index) {
    threads.add([&, index] {
      try {
        if (!stopped) results.push(build_variant(runtime.state(), index, *variants[index], options));
      } catch (const std::bad_alloc&) {
        results.report_no_memory();
      }
    });
  }

  PrecompileReport report{.failures = manifest.failures};
  std::map<std::size_t, Error> errors;
  cache::BundleWriter bundle;
  for (std::size_t done = 1; done <= variants.size(); ++done) {
    Finished finished = results.pop();
    if (finished.error) {
      if (finished.error->code() == ErrorCode::nvrtc_missing) throw Error(*finished.error);
      errors.emplace(finished.index, *finished.error);
    } else {
      ++(finished.outcome == Outcome::compiled ? report.compiled
         : finished.outcome == Outcome::cached ? report.cached
                                               : report.pending);
      if (writes_bundle) bundle.add(std::move(finished.entry));
    }
    if (options.on_progress)
      options.on_progress({*variants[finished.index], finished.outcome, done, variants.size()});
  }
  for (const auto& [index, error] : errors) {
    const Variant& variant = *variants[index];
    report.failures.push_back(
        {detail::concat(variant.specialization.instantiation(), " for ", variant.target.name()), error});
  }
  if (writes_bundle && report.failures.empty()) bundle.write(options.bundle);
  return report;
}

}  // namespace

PrecompileReport precompile(Runtime& runtime, const Manifest& manifest, const PrecompileOptions& options) {
  try {
    return build_all(runtime, manifest, options);
  } catch (const std::bad_alloc&) {
    detail::fail(ErrorCode::out_of_memory, "out of memory with ", *runtime.options().jobs,
                 " compiles at once; lower -j or CUKILN_JOBS, and what is done is kept in the cache");
  }
}

}  // namespace cukiln
