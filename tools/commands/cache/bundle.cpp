// `bundle ls`, `bundle verify` and `bundle merge`.
#include "cache/bundle.hpp"

#include <algorithm>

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
  Text path(llvm::cl::Positional, llvm::cl::Required, llvm::cl::desc("BUNDLE"));
  EntryFilter filter;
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
    table.add({short_key(entry.key), entry.arch, cache::format_size(entry.bytes), entry.kernel});
  }
  if (!entries.empty()) table.print();
  print_line(entry_count(entries.size()) + " in a bundle of " + cache::format_size(bundle.bytes()));
  return exit_success;
}

int run_bundle_verify(Arguments& arguments) {
  Text path(llvm::cl::Positional, llvm::cl::Required, llvm::cl::desc("BUNDLE"));
  arguments.parse();

  std::uint64_t good = 0;
  std::vector<std::string> damage;
  cache::Bundle::open(path).for_each([&](cache::Entry&&, std::uint64_t) { ++good; },
                                     [&](const std::string& problem) { damage.push_back(problem); });
  if (arguments.json()) {
    print_json(
        json::Object{{"ok", damage.empty()}, {"good", json_count(good)}, {"damaged", json_texts(damage)}});
  } else {
    for (const std::string& problem : damage) print_line(cache::printable(problem));
    print_line(detail::concat(good, " good, ", damage.size(), " damaged"));
  }
  return damage.empty() ? exit_success : exit_failure;
}

int run_bundle_merge(Arguments& arguments) {
  namespace cl = llvm::cl;
  TextList inputs(cl::Positional, cl::OneOrMore, cl::desc("BUNDLE..."));
  Text output("o", cl::Required, cl::value_desc("file"),
              cl::desc("The bundle to write; it may be one of the inputs"));
  arguments.parse();

  cache::BundleWriter writer;
  for (const std::string& path : inputs) writer.add(cache::Bundle::open(path));
  const std::uint64_t bytes = writer.write(output);
  if (arguments.json()) {
    print_json(json::Object{{"bundle", json_text(output.getValue())},
                            {"entries", json_count(writer.size())},
                            {"bytes", json_count(bytes)}});
  } else {
    print_line(detail::concat("wrote ", cache::printable(output.getValue()), ": ", entry_count(writer.size()),
                              ", ", cache::format_size(bytes)));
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
