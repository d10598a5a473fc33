#include <llvm/ADT/STLExtras.h>

#include <cukiln/deploy.hpp>
#include <cukiln/detail/text.hpp>
#include <set>

#include "cache/bundle.hpp"
#include "runtime/deploy/bundle_audit.hpp"
#include "runtime/deploy/manifest.hpp"
#include "runtime/driver/mapped_words.hpp"
#include "runtime/runtime_state.hpp"
#include "support/files.hpp"
#include "support/limits.hpp"

namespace cukiln {
namespace {

using detail::concat;

/// The same for entries that do the same work on different targets.
cache::Digest work_of(const cache::Entry& entry) {
  cache::Hasher hasher;
  if (!entry.manifest_entry.empty()) return hasher.add(entry.manifest_entry).finish();
  hasher.add(entry.inputs.instantiation);
  for (const cache::Part& part : entry.inputs.parts) hasher.add(part.digest);
  for (const std::string& option : entry.inputs.options) hasher.add(option);
  return hasher.finish();
}

/// Loads for the device that is current.
class Preloader {
 public:
  Preloader(Runtime& runtime, const Catalogue* catalogue)
      : runtime_(runtime), state_(runtime.state()), catalogue_(catalogue) {}

  void load_manifest(const std::string& path) {
    const DeviceInfo& device = device_of();
    const JsonDocument document(path, read_bytes(path, limits::manifest_bytes, "manifest"));
    const Manifest manifest =
        expand_manifest(runtime_, document, parent_path(path),
                        {catalogue_, Target::compatible_with(device.target.sm())}, &device);
    for (const Failure& failure : manifest.failures) note(failure.error);
    std::vector<std::shared_future<BinaryPtr>> binaries;
    binaries.reserve(manifest.variants.size());
    for (const Variant& variant : manifest.variants)
      binaries.push_back(runtime_.compile_async(variant.specialization, variant.target));
    for (std::size_t at = 0; at < binaries.size(); ++at) {
      attempt([&] {
        const BinaryPtr& binary = binaries[at].get();
        load(binary);
        const Template& source = manifest.variants[at].specialization.source();
        for (const std::string& kernel : source.data().kernels) {
          if (kernel != binary->instantiation)
            load(runtime_.compile(source.specialize(kernel), binary->target));
        }
        if (binary->origin != Origin::bundle && binary->origin != Origin::given &&
            !state_.options.bundles->empty()) {
          stale(concat(binary->instantiation, " for ", binary->target.name(), " is in no bundle"));
        }
      });
    }
  }

  void load_bundle(const std::string& path) {
    const cache::Bundle bundle = cache::Bundle::open(path);
    const DeviceInfo& device = device_of();
    const std::vector<Target> loadable = Target::compatible_with(device.target.sm());
    const auto rank_of = [&](const cache::Entry& entry) {
      return llvm::find(loadable, Target::parse(entry.inputs.target)) - loadable.begin();
    };
    std::map<cache::Digest, std::ptrdiff_t> best_rank;
    std::set<std::string> targets;
    BundleAudit audit;
    std::vector<cache::Entry> entries;
    bundle.for_each(
        [&](cache::Entry&& entry, std::uint64_t) {
          targets.insert(entry.inputs.target);
          if (rank_of(entry) == std::ssize(loadable)) return;
          std::ptrdiff_t& best = best_rank.emplace(work_of(entry), rank_of(entry)).first->second;
          best = std::min(best, rank_of(entry));
          entries.push_back(std::move(entry));
        },
        [&](const std::string& problem) {
          note({ErrorCode::invalid_file, problem});
        });
    if (!targets.empty() && entries.empty()) {
      std::string held;
      for (const std::string& name : targets) held += concat(held.empty() ? "" : ", ", name);
      note({ErrorCode::unsupported_target,
            concat("the bundle ", path, " is for ", held, ", but GPU ", device.index, " (", device.name,
                   ") needs ", device.target.name())});
    }

    std::erase_if(entries,
                  [&](const cache::Entry& entry) { return rank_of(entry) != best_rank[work_of(entry)]; });
    for (const cache::Entry& entry : entries) audit.add(entry);
    BundleAudit::Findings findings;
    if (catalogue_ != nullptr) findings = audit.run(runtime_, *catalogue_, path, loadable);
    for (const std::string& what : findings.stale) stale(what);
    for (const std::string& what : findings.incomplete) stale(what);
    for (cache::Entry& entry : entries) {
      if (findings.unreachable.contains(entry.request_key)) continue;
      attempt([&] {
        for (const BinaryPtr& binary : state_.resolver().adopt({std::move(entry), Origin::bundle}))
          load(binary);
      });
    }
  }

  PreloadReport finish() {
    if (first_error_) throw Error(*first_error_);
    return std::move(report_);
  }

 private:
  void load(const BinaryPtr& binary) {
    state_.load(binary, nullptr);
    ++report_.loaded;
  }

  void stale(const std::string& what) {
    if (!reported_.insert(what).second) return;
    state_.log().write(LogLevel::warn, what + "; build the bundle again with `cukiln precompile`");
    report_.stale.push_back(what);
  }

  void note(const Error& error) {
    if (first_error_) {
      state_.log().write(LogLevel::error, error.what());
    } else {
      first_error_ = error;
    }
  }

  template <class Step>
  void attempt(Step step) {
    try {
      step();
    } catch (const Error& error) {
      note(error);
    }
  }

  Runtime& runtime_;
  Runtime::State& state_;
  const Catalogue* catalogue_;
  PreloadReport report_;
  std::set<std::string> reported_;
  std::optional<Error> first_error_;
};

}  // namespace

PreloadReport preload(Runtime& runtime, const std::string& manifest_or_bundle,
                      const PreloadOptions& options) {
  const bool is_bundle = cache::Bundle::starts_like_one(read_start(manifest_or_bundle, 16));
  Preloader preloader(runtime, options.catalogue);
  for (const int device : options.devices.empty() ? std::vector{device_of().index} : options.devices) {
    const DeviceScope scope(device);
    if (options.catalogue != nullptr) {
      // Now, since mapping memory may wait for running kernels as a load does.
      runtime.state().faults();
      driver::map_words();
    }
    is_bundle ? preloader.load_bundle(manifest_or_bundle) : preloader.load_manifest(manifest_or_bundle);
  }
  return preloader.finish();
}

void freeze(Runtime& runtime, const FreezeOptions& options) {
  const OnMiss policy = options.warn_only ? OnMiss::warn : OnMiss::fail;
  runtime.state().on_compile = policy;
  runtime.state().on_load = options.forbid_loads ? policy : OnMiss::compile;
}

void unfreeze(Runtime& runtime) {
  runtime.state().on_compile = OnMiss::compile;
  runtime.state().on_load = OnMiss::compile;
}

}  // namespace cukiln
