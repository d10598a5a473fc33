#include "cache/explain.hpp"

#include "runtime/deploy/tool_api.hpp"
#include "tools/cli/request_options.hpp"
#include "tools/commands/cache/common.hpp"

namespace cukiln::cli {
namespace {

struct Explanation {
  cache::Digest key;
  /// The tier that would serve it.
  std::optional<Origin> origin;
  /// Why the key's own file is of no use.
  cache::EntryFile miss;
  std::optional<cache::Nearest> nearest;
};

/// Changes nothing, not even which entry was used last, and does not ask the fleet.
Explanation explain_request(const RequestOptions& request, const CacheFolderOption& where) {
  Runtime runtime;
  const Target target = request.target();
  const Specialization specialization = request.specialization();
  const std::vector<std::string>& bundles = *runtime.options().bundles;
  cache::FileSystem& files = cache::FileSystem::real();

  if (const auto key = detail::bundled_key(runtime, specialization, target)) return {*key, Origin::bundle};
  const cache::Entry wanted = detail::identify(runtime, specialization, target);
  const std::optional<cache::Folder> folder = where.open();
  std::optional<cache::Nearest> outdated;
  const auto serves = [&](const cache::Entry& entry) {
    const std::optional<cache::Difference> change =
        detail::first_change(runtime, specialization, target, entry);
    if (change) outdated = {entry.key, {}, {*change}};
    return !change;
  };
  auto [file, key] = folder ? find_candidate(*folder, wanted.key, serves, cache::ReadPurpose::inspection)
                            : cache::Candidate{{}, wanted.key};
  if (file.state == cache::EntryState::good) return {key, Origin::disk};
  if (file.state != cache::EntryState::absent) return {key, std::nullopt, std::move(file)};
  return {key,
          std::nullopt,
          {},
          outdated ? outdated : cache::nearest_entry(files, where.dir(), bundles, wanted.inputs)};
}

json::Object explanation_json(const Explanation& explanation) {
  const auto& [key, origin, miss, nearest] = explanation;
  const auto value = [](const std::string& text) {
    return text.empty() ? json::Value(nullptr) : json_text(text);
  };
  json::Object report{{"hit", origin.has_value()}, {"key", key.hex()}, {"nearest", nullptr}};
  report[origin ? "origin" : "cause"] = origin ? name_of(*origin) : name_of(miss.state);
  json::Array differences;
  if (nearest) {
    report["nearest"] = nearest->key.hex();
    if (!nearest->bundle.empty()) report["bundle"] = json_text(nearest->bundle);
    for (const auto& [kind, name, cached, requested] : nearest->differences) {
      differences.push_back(json::Object{
          {"kind", kind}, {"name", value(name)}, {"cached", value(cached)}, {"requested", value(requested)}});
    }
  }
  report["differences"] = std::move(differences);
  return report;
}

std::string explanation_text(const Explanation& explanation) {
  const auto& [key, origin, miss, nearest] = explanation;
  if (origin) return detail::concat("hit: ", name_of(*origin), " entry ", key.hex());
  if (miss.state == cache::EntryState::newer_format)
    return "miss: entry " + key.hex() + " has a newer format";
  return "miss: " + (miss.problem.empty() ? cache::describe(nearest) : printable(miss.problem));
}

int run_cache_explain(Arguments& arguments) {
  const CacheFolderOption where(arguments);
  const RequestOptions request(arguments);
  arguments.parse();
  const Explanation explanation = explain_request(request, where);
  arguments.json() ? print_json(explanation_json(explanation)) : print_line(explanation_text(explanation));
  return exit_success;
}

const Command cache_explain_command("cache explain", "Say whether a compile would hit, and if not, why",
                                    run_cache_explain);

}  // namespace
}  // namespace cukiln::cli
