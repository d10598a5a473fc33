#include "runtime/deploy/bundle_audit.hpp"

#include <llvm/ADT/STLExtras.h>

#include <cukiln/detail/text.hpp>

#include "runtime/deploy/manifest.hpp"
#include "runtime/tool_api.hpp"

namespace cukiln {
namespace {

std::vector<cache::Digest> planned_keys(Runtime& runtime, const Catalogue& catalogue,
                                        const std::string& entry, const std::string& target) {
  const JsonDocument document("its entry", detail::concat(R"({"kernels": [)", entry, "]}"));
  const Manifest manifest = expand_manifest(runtime, document, "", {&catalogue, {Target::parse(target)}});
  if (!manifest.failures.empty()) throw Error(manifest.failures.front().error);
  std::vector<cache::Digest> keys;
  keys.reserve(manifest.variants.size());
  for (const Variant& variant : manifest.variants)
    keys.push_back(detail::request_key(runtime, variant.specialization, variant.target));
  return keys;
}

}  // namespace

void BundleAudit::add(const cache::Entry& entry) {
  present_.insert(entry.request_key);
  if (!entry.manifest_entry.empty())
    operations_[{entry.manifest_entry, entry.inputs.target}].push_back(entry.request_key);
}

BundleAudit::Findings BundleAudit::run(Runtime& runtime, const Catalogue& catalogue,
                                       const std::string& path) const {
  using detail::concat;
  Findings findings;
  std::set<cache::Digest> reachable;
  for (const auto& [operation, held] : operations_) {
    const auto& [entry, target] = operation;
    findings.unreachable.insert(held.begin(), held.end());
    try {
      const std::vector<cache::Digest> planned = planned_keys(runtime, catalogue, entry, target);
      reachable.insert(planned.begin(), planned.end());
      if (llvm::all_of(planned, [&](const cache::Digest& key) { return has(key); })) continue;
      if (llvm::all_of(held, [&](const cache::Digest& key) { return llvm::is_contained(planned, key); })) {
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
