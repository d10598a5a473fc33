// `cache ls` and `cache stats`, which read only the first bytes of each entry.
#include <algorithm>
#include <cukiln/runtime.hpp>
#include <map>

#include "tools/commands/cache/common.hpp"

namespace cukiln::cli {
namespace {

struct ListedEntry {
  cache::StoredFile file;
  cache::EntryState state;
  std::string kernel;
  std::string arch;
};

std::chrono::seconds idle_time(const cache::StoredFile& file) {
  static const cache::Clock::time_point now = cache::Clock::now();
  return std::chrono::duration_cast<std::chrono::seconds>(now - file.modified);
}

void sort_listing(std::vector<ListedEntry>& entries, std::string_view order) {
  std::sort(entries.begin(), entries.end(), [&](const ListedEntry& a, const ListedEntry& b) {
    if (order == "arch" && a.arch != b.arch) return llvm::StringRef(a.arch).compare_numeric(b.arch) < 0;
    if (order == "size" && a.file.bytes != b.file.bytes) return a.file.bytes > b.file.bytes;
    if (order == "age" && a.file.modified != b.file.modified) return a.file.modified > b.file.modified;
    if (a.kernel != b.kernel) return llvm::StringRef(a.kernel).compare_numeric(b.kernel) < 0;
    return std::tie(a.arch, a.file.key) < std::tie(b.arch, b.file.key);
  });
}

void print_listing(const std::vector<ListedEntry>& entries) {
  Table table({"KEY", "ARCH", ">SIZE", ">AGE", "KERNEL"});
  std::uint64_t bytes = 0;
  for (const auto& [file, state, kernel, arch] : entries) {
    table.add({short_key(file.key), arch, format_size(file.bytes), format_age(idle_time(file)),
               state == cache::EntryState::good ? kernel : detail::concat("(", name_of(state), ")")});
    bytes += file.bytes;
  }
  if (!entries.empty()) table.print();
  print_line(entry_count(entries.size()) + ", " + format_size(bytes));
}

int run_cache_ls(Arguments& arguments) {
  const CacheFolderOption where(arguments);
  const EntryFilter filter(arguments);
  arguments.text("--min-size", "SIZE", "Only entries at least this large, such as 100k");
  arguments.text("--max-size", "SIZE", "Only entries at most this large");
  arguments.text("--min-age", "AGE", "Only entries unused for this long, such as 30d");
  arguments.text("--max-age", "AGE", "Only entries used within this time");
  const std::string& order = arguments.choice("--sort", "The largest and the most recently used come first",
                                              {"kernel", "arch", "size", "age"});
  const bool& reverse = arguments.flag("--reverse", "Reverse the order");
  arguments.parse();
  const std::uint64_t smallest = size_in(arguments, "--min-size").value_or(0);
  const std::uint64_t largest = size_in(arguments, "--max-size").value_or(UINT64_MAX);
  const auto youngest = age_in(arguments, "--min-age").value_or(std::chrono::seconds::min());
  const auto oldest = age_in(arguments, "--max-age").value_or(std::chrono::seconds::max());

  std::vector<ListedEntry> entries;
  const std::optional<cache::Folder> folder = where.open();
  const auto list = [&](const cache::StoredFile& file, const std::string& path) {
    if (file.kind != cache::FileKind::entry || file.bytes < smallest || file.bytes > largest) return;
    if (idle_time(file) < youngest || idle_time(file) > oldest) return;
    cache::EntryFile read = read_entry_file(*folder, path, file.key, cache::ReadPurpose::listing);
    if (read.state == cache::EntryState::absent || !filter.accepts(read.entry)) return;
    entries.push_back(
        {file, read.state, std::move(read.entry.inputs.instantiation), read.entry.inputs.target});
  };
  if (folder) folder->scan(list);
  sort_listing(entries, order);
  if (reverse) std::reverse(entries.begin(), entries.end());

  if (!arguments.json()) {
    print_listing(entries);
    return exit_success;
  }
  print_json_list(json::Object{{"dir", json_text(folder ? folder->path() : where.dir())}}, "entries",
                  entries.size(), [&](std::size_t index) {
                    const auto& [file, state, kernel, arch] = entries[index];
                    json::Object item{{"key", file.key.hex()},
                                      {"bytes", json_count(file.bytes)},
                                      {"kernel", json_text(kernel)},
                                      {"arch", json_text(arch)},
                                      {"last_used", cache::Clock::to_time_t(file.modified)}};
                    if (state != cache::EntryState::good) item["problem"] = name_of(state);
                    return item;
                  });
  return exit_success;
}

struct Usage {
  std::uint64_t entries = 0;
  std::uint64_t bytes = 0;

  void add(const cache::StoredFile& file) {
    ++entries;
    bytes += file.bytes;
  }
  json::Object to_json() const {
    return json::Object{{"entries", json_count(entries)}, {"bytes", json_count(bytes)}};
  }
  std::string text() const { return entry_count(entries) + ", " + format_size(bytes); }
};

int run_cache_stats(Arguments& arguments) {
  const CacheFolderOption where(arguments);
  arguments.parse();

  Usage total;
  std::map<std::string, Usage> by_arch;
  std::map<std::string, Usage> by_compiler;
  std::uint64_t other_files = 0;
  std::chrono::seconds oldest{0};
  const std::optional<cache::Folder> folder = where.open();
  const auto count = [&](const cache::StoredFile& file, const std::string& path) {
    other_files += file.kind != cache::FileKind::entry;
    if (file.kind != cache::FileKind::entry) return;
    total.add(file);
    oldest = std::max(oldest, idle_time(file));
    const cache::EntryFile read = read_entry_file(*folder, path, file.key, cache::ReadPurpose::listing);
    if (read.state != cache::EntryState::good) return;
    by_arch[printable(read.entry.inputs.target)].add(file);
    by_compiler[printable(read.entry.inputs.compiler)].add(file);
  };
  if (folder) folder->scan(count);

  const std::string dir = folder ? folder->path() : where.dir();
  const std::uint64_t limit = *Runtime().options().cache_max_bytes;
  if (arguments.json()) {
    json::Object report = total.to_json();
    report["dir"] = json_text(dir);
    report["max_bytes"] = json_count(limit);
    report["oldest_age_seconds"] = oldest.count();
    report["temporary_files"] = json_count(other_files);
    for (const auto& [name, groups] : {std::pair("archs", &by_arch), std::pair("compilers", &by_compiler)}) {
      json::Object members;
      for (const auto& [group, usage] : *groups) members[group] = usage.to_json();
      report[name] = std::move(members);
    }
    print_json(std::move(report));
    return exit_success;
  }
  Table table;
  table.add({"folder", dir});
  table.add({"holds", total.text()});
  table.add({"limit", limit == 0 ? "none" : format_size(limit)});
  if (total.entries != 0) table.add({"longest unused", format_age(oldest)});
  if (other_files != 0) table.add({"lock and temporary files", std::to_string(other_files)});
  for (const auto* groups : {&by_arch, &by_compiler}) {
    for (const auto& [group, usage] : *groups) table.add({group, usage.text()});
  }
  table.print();
  return exit_success;
}

const Command cache_ls_command("cache ls", "List the cache's entries", run_cache_ls);
const Command cache_stats_command("cache stats", "Show what the cache holds, and its limit", run_cache_stats);

}  // namespace
}  // namespace cukiln::cli
