// `bundle ls`, `bundle verify` and `bundle merge`.
#include "cache/bundle.hpp"

#include <llvm/Support/FileSystem.h>

#include <algorithm>
#include <cukiln/ops.hpp>

#include "runtime/deploy/tool_api.hpp"
#include "tools/cli/request_options.hpp"
#include "tools/commands/cache/common.hpp"

namespace cukiln::cli {
namespace {

struct BundledEntry {
  cache::Digest key;
  cache::Digest request_key;
  std::uint64_t bytes;
  std::string kernel;
  std::string arch;
  std::string compiler;
};

int run_bundle_ls(Arguments& arguments) {
  const std::string& path = arguments.required("BUNDLE", "", "The bundle");
  const EntryFilter filter(arguments);
  arguments.parse();

  const cache::Bundle bundle = cache::Bundle::open(path);
  std::vector<BundledEntry> entries;
  bundle.for_each([&](cache::Entry&& entry, std::uint64_t bytes) {
    if (!filter.accepts(entry)) return;
    const cache::Inputs& inputs = entry.inputs;
    entries.push_back(
        {entry.key, entry.request_key, bytes, inputs.instantiation, inputs.target, inputs.compiler});
  });
  std::stable_sort(entries.begin(), entries.end(), [](const BundledEntry& a, const BundledEntry& b) {
    return a.kernel != b.kernel ? llvm::StringRef(a.kernel).compare_numeric(b.kernel) < 0 : a.arch < b.arch;
  });

  if (arguments.json()) {
    print_json_list(json::Object{{"bytes", json_count(bundle.bytes())}}, "entries", entries.size(),
                    [&](std::size_t index) {
                      const BundledEntry& entry = entries[index];
                      return json::Object{
                          {"key", entry.key.hex()},           {"request_key", entry.request_key.hex()},
                          {"bytes", json_count(entry.bytes)}, {"kernel", json_text(entry.kernel)},
                          {"arch", json_text(entry.arch)},    {"nvrtc", json_text(entry.compiler)}};
                    });
    return exit_success;
  }
  Table table({"KEY", "ARCH", ">SIZE", "KERNEL"});
  for (const BundledEntry& entry : entries) {
    table.add({short_key(entry.key), entry.arch, format_size(entry.bytes), entry.kernel});
  }
  if (!entries.empty()) table.print();
  print_line(entry_count(entries.size()) + " in a bundle of " + format_size(bundle.bytes()));
  return exit_success;
}

void print_verdict_json(const detail::BundleVerdict& verdict, bool ok) {
  const json::Object summary{{"ok", ok},
                             {"good", json_count(verdict.good)},
                             {"damaged", json_texts(verdict.damaged)},
                             {"stale", json_texts(verdict.stale)},
                             {"untrusted", json_texts(verdict.untrusted)},
                             {"incomplete", json_texts(verdict.incomplete)}};
  print_json_list(summary, "missing", verdict.missing.size(), [&](std::size_t index) {
    const auto& [specialization, target] = verdict.missing[index];
    return json::Object{{"kernel", json_text(specialization.instantiation())}, {"arch", target.name()}};
  });
}

void print_verdict(const detail::BundleVerdict& verdict) {
  for (const auto* problems : {&verdict.damaged, &verdict.stale, &verdict.untrusted, &verdict.incomplete}) {
    for (const std::string& problem : *problems) print_line(printable(problem));
  }
  for (const auto& [specialization, target] : verdict.missing)
    print_line(detail::concat("missing ", target.name(), " ", printable(specialization.instantiation())));
  print_line(detail::concat(verdict.good, " good, ", verdict.damaged.size(), " damaged, ",
                            verdict.stale.size(), " stale, ", verdict.missing.size(), " missing"));
}

int run_bundle_verify(Arguments& arguments) {
  const std::string& path = arguments.required("BUNDLE", "", "The bundle");
  const std::string& manifest_path =
      arguments.text("--manifest", "FILE", "Also check that it has this manifest's variants");
  const Words& archs = arguments.list("--arch", "SM,...", "Architectures in place of the manifest's", ',');
  arguments.parse();
  const bool has_manifest = arguments.given("--manifest").has_value();
  if (!archs.empty() && !has_manifest) throw UsageError("--arch needs --manifest");

  Runtime runtime;
  const Manifest manifest =
      has_manifest ? read_manifest(runtime, manifest_path, {&ops::catalogue(), parse_targets(archs)})
                   : Manifest();
  if (!manifest.failures.empty()) {
    const auto& [what, error] = manifest.failures.front();
    detail::fail(error.code(), what, ": ", error.what());
  }
  const detail::BundleVerdict verdict =
      detail::verify_bundle(runtime, path, ops::catalogue(), manifest.variants);
  if (cache::Bundle::open(path).size() == 0 && verdict.missing.empty())
    detail::fail(ErrorCode::invalid_file, path, " is empty, and serves nothing");
  const bool ok = verdict.damaged.empty() && verdict.stale.empty() && verdict.missing.empty();
  arguments.json() ? print_verdict_json(verdict, ok) : print_verdict(verdict);
  return ok ? exit_success : exit_failure;
}

int run_bundle_merge(Arguments& arguments) {
  const Words& inputs = arguments.operands("BUNDLE", "The bundles to merge", true);
  const std::string& output = arguments.required(
      "-o,--output", "FILE", "The bundle to write; an input only if all of that input stays in it");
  arguments.parse();

  cache::BundleWriter writer;
  for (const std::string& path : inputs) writer.add(cache::Bundle::open(path));
  detail::require(writer.size() != 0, "the inputs hold no kernel, and an empty bundle serves nothing");
  for (const std::string& path : inputs) {
    detail::require(!llvm::sys::fs::equivalent(path, output) || writer.has_kept(cache::Bundle::open(path)),
                    "cannot write a bundle to ", output, ": that would overwrite the input ", path,
                    ", some of whose builds the result lacks");
  }
  const std::uint64_t bytes = writer.write(output);
  if (arguments.json()) {
    print_json(json::Object{
        {"bundle", json_text(output)}, {"entries", json_count(writer.size())}, {"bytes", json_count(bytes)}});
  } else {
    print_line(detail::concat("wrote ", printable(output), ": ", entry_count(writer.size()), ", ",
                              format_size(bytes)));
  }
  return exit_success;
}

const Command bundle_ls_command("bundle ls", "List a bundle's kernels", run_bundle_ls);
const Command bundle_verify_command("bundle verify",
                                    "Check every byte of a bundle, and that it covers a manifest",
                                    run_bundle_verify);
const Command bundle_merge_command("bundle merge", "Join bundles into one", run_bundle_merge);

}  // namespace
}  // namespace cukiln::cli
