#include "runtime/deploy/tool_api.hpp"

#include <cukiln/detail/text.hpp>

#include "cache/bundle.hpp"
#include "runtime/deploy/bundle_audit.hpp"
#include "runtime/runtime_state.hpp"
#include "support/files.hpp"
#include "support/json_document.hpp"

namespace cukiln::detail {

cache::Entry identify(Runtime& runtime, const Specialization& specialization, Target target) {
  return runtime.state().resolver().tiers().compiler().identify(
      {specialization, target, *runtime.options().debug});
}

std::optional<cache::Digest> bundled_key(Runtime& runtime, const Specialization& specialization,
                                         Target target) {
  const auto found =
      runtime.state().resolver().tiers().find_in_bundles({specialization, target, *runtime.options().debug});
  return found ? std::optional(found->entry.key) : std::nullopt;
}

std::optional<cache::Difference> first_change(Runtime& runtime, const Specialization& specialization,
                                              Target target, const cache::Entry& entry) {
  return runtime.state().resolver().tiers().compiler().first_change(
      {specialization, target, *runtime.options().debug}, entry.reads, false);
}

std::vector<source::File> files_read(Runtime& runtime, const Template& source,
                                     const std::vector<Target>& targets) {
  const Template::Data& data = source.data();
  std::map<std::string, source::File> files;
  for (const source::Scan::Reached& reached : data.scan.files) {
    if (reached.file.on_disk) files.emplace(reached.file.path, reached.file);
  }
  const auto note = [&](const source::View& view) {
    for (const auto& [spot, file] : view.seen()) {
      if (file && file->on_disk && source::owner_of(data, spot) != source::Owner::toolkit)
        files.emplace(file->path, *file);
    }
  };
  // As a linked source it is compiled with no kernel named.
  const Specialization linking = Template::from_string("", {.link = {source}}).specialize("none");
  for (const Target target : data.scan.is_open ? targets : std::vector<Target>()) {
    try {
      runtime.state().resolver().tiers().compiler().compile(
          Request(linking, target, DebugInfo::none).object(1), false, note);
    } catch (const compiler::SourceError&) {
      // What it read up to there still counts.
    } catch (const Error& error) {
      const bool scan_suffices = !data.scan.has_macro_includes && data.scan.misleading_construct.empty();
      if (error.code() != ErrorCode::nvrtc_missing || !scan_suffices) throw;
    }
  }
  std::vector<source::File> found;
  found.reserve(files.size());
  for (auto& [name, file] : files) found.push_back(std::move(file));
  return found;
}

BundleVerdict verify_bundle(Runtime& runtime, const std::string& path, const Catalogue& catalogue,
                            const std::vector<Variant>& wanted) {
  BundleVerdict verdict;
  BundleAudit audit;
  std::set<std::string> format1_labels;
  const cache::Bundle bundle = cache::Bundle::open(path);
  bundle.for_each(
      [&](cache::Entry&& entry, std::uint64_t) {
        ++verdict.good;
        audit.add(entry);
        if (entry.format == 1)
          format1_labels.insert(entry.inputs.instantiation + " for " + entry.inputs.target);
      },
      [&](const std::string& problem) { verdict.damaged.push_back(problem); });
  BundleAudit::Findings findings = audit.run(runtime, catalogue, path);
  verdict.stale = std::move(findings.stale);
  verdict.incomplete = std::move(findings.incomplete);

  Tiers& tiers = runtime.state().resolver().tiers();
  for (const Variant& variant : wanted) {
    const Request request(variant.specialization, variant.target, *runtime.options().debug);
    std::string construct = request.data().scan.misleading_construct;
    const auto is_served_under = [&](const std::optional<cache::Digest>& key) {
      try {
        return key && bundle.find(*key, [&](const cache::Entry& entry) {
          const bool serves = tiers.serves(request, entry, true);
          if (!serves && entry.format == 1) construct = "__FILE__ under another name";
          return serves;
        });
      } catch (const Error&) {
        // It is listed as damaged.
        return false;
      }
    };
    if (is_served_under(request.key) || is_served_under(request.format1_key())) continue;
    verdict.missing.push_back(variant);
    if (!construct.empty() && format1_labels.contains(request.label()))
      verdict.untrusted.push_back(concat(path, " has ", request.label(),
                                         " in format 1, which can be wrong for a source with ", construct));
  }
  return verdict;
}

}  // namespace cukiln::detail
