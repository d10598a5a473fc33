#include "runtime/deploy/bundle_audit.hpp"

#include <llvm/ADT/STLExtras.h>

#include <cukiln/detail/text.hpp>

#include "runtime/compiler/request.hpp"
#include "runtime/deploy/manifest.hpp"

namespace cukiln {
namespace {

/// For each kernel, the keys under which a bundle may have it.
using PlannedKeys = std::vector<std::vector<cache::Digest>>;

PlannedKeys planned_keys(Runtime& runtime, const Catalogue& catalogue, const std::string& entry,
                         Target target) {
  const JsonDocument document("its entry", detail::concat(R"({"kernels": [)", entry, "]}"));
  const Manifest manifest = expand_manifest(runtime, document, "", {&catalogue, {target}});
  if (!manifest.failures.empty()) throw Error(manifest.failures.front().error);
  PlannedKeys planned;
  for (const Variant& variant : manifest.variants) {
    const Request request(variant.specialization, variant.target, *runtime.options().debug);
    planned.push_back({request.key, request.format1_key().value_or(request.key)});
  }
  return planned;
}

}  // namespace

void BundleAudit::add(const cache::Entry& entry) {
  present_.insert(entry.request_key);
  if (!entry.manifest_entry.empty())
    operations_[{entry.manifest_entry, entry.inputs.target}].push_back(entry.request_key);
}

BundleAudit::Findings BundleAudit::run(Runtime& runtime, const Catalogue& catalogue, const std::string& path,
                                       const std::vector<Target>& gpu_targets) const {
  using detail::concat;
  Findings findings;
  std::set<cache::Digest> reachable;
  for (const auto& [operation, held] : operations_) {
    const auto& [entry, target] = operation;
    findings.unreachable.insert(held.begin(), held.end());
    try {
      const auto on_gpu = llvm::find(gpu_targets, Target::parse(target));
      std::set<cache::Digest> planned;
      bool has_all = true;
      for (const auto& keys : planned_keys(runtime, catalogue, entry,
                                           on_gpu != gpu_targets.end() ? *on_gpu : Target::parse(target))) {
        planned.insert(keys.begin(), keys.end());
        has_all &= llvm::any_of(keys, [&](const cache::Digest& key) { return present_.contains(key); });
      }
      reachable.insert(planned.begin(), planned.end());
      if (has_all) continue;
      if (llvm::all_of(held, [&](const cache::Digest& key) { return planned.contains(key); })) {
        findings.incomplete.push_back(concat(path, " has only some ", target, " kernels of ", entry));
      } else {
        findings.stale.push_back(concat(path, " has ", target, " kernels of ", entry,
                                        " from another release, or for other options"));
      }
    } catch (const Error& error) {
      findings.stale.push_back(
          concat(path, " holds ", entry, ", which this release cannot plan: ", error.what()));
    }
  }
  std::erase_if(findings.unreachable, [&](const cache::Digest& key) { return reachable.contains(key); });
  return findings;
}

}  // namespace cukiln
