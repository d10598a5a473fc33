#include "runtime/tool_api.hpp"

#include "cache/bundle.hpp"
#include "runtime/deploy/bundle_audit.hpp"
#include "runtime/deploy/json_document.hpp"
#include "runtime/files.hpp"
#include "runtime/runtime_state.hpp"

namespace cukiln::detail {

cache::Entry identify(Runtime& runtime, const Specialization& specialization, Target target) {
  return runtime.state().resolver().tiers().compiler().identify(
      {specialization, target, *runtime.options().debug});
}

cache::Digest request_key(const Runtime& runtime, const Specialization& specialization, Target target) {
  return Request(specialization, target, *runtime.options().debug).key;
}

BundleVerdict verify_bundle(Runtime& runtime, const std::string& path, const Catalogue& catalogue,
                            const std::vector<Variant>& wanted) {
  BundleVerdict verdict;
  BundleAudit audit;
  cache::Bundle::open(path).for_each(
      [&](cache::Entry&& entry, std::uint64_t) {
        ++verdict.good;
        audit.add(entry);
      },
      [&](const std::string& problem) { verdict.damaged.push_back(problem); });
  BundleAudit::Findings findings = audit.run(runtime, catalogue, path);
  verdict.stale = std::move(findings.stale);
  verdict.incomplete = std::move(findings.incomplete);
  for (const Variant& variant : wanted) {
    if (!audit.has(request_key(runtime, variant.specialization, variant.target)))
      verdict.missing.push_back(variant);
  }
  return verdict;
}

std::string read_text_file(const std::string& path, std::string_view kind) {
  constexpr std::size_t kMaxBytes = std::size_t{256} << 20;
  return without_byte_order_mark(read_bytes(path, kMaxBytes, kind));
}

void check_json(const std::string& path, const std::string& text) { const JsonDocument document(path, text); }

}  // namespace cukiln::detail
