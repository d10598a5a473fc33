// `cache verify`, `cache prune` and `cache clear`.
#include <cukiln/runtime.hpp>

#include "cache/maintenance.hpp"
#include "tools/commands/cache/common.hpp"

namespace cukiln::cli {
namespace {

int run_cache_verify(Arguments& arguments) {
  const CacheFolderOption where(arguments);
  const bool& repair = arguments.flag("--repair", "Remove damaged entries");
  arguments.parse();

  const std::optional<cache::Folder> folder = where.open();
  const cache::VerifyReport report = folder ? cache::verify(*folder, repair) : cache::VerifyReport{};
  const std::size_t removed =
      llvm::count_if(report.damage, [](const cache::Damage& one) { return one.removed; });
  const bool clean = removed == report.damage.size();
  if (arguments.json()) {
    const json::Object summary{{"ok", clean},
                               {"good", json_count(report.good)},
                               {"newer_format", json_count(report.newer_format)},
                               {"removed", json_count(removed)},
                               {"bytes", json_count(report.bytes)}};
    print_json_list(summary, "damaged", report.damage.size(), [&](std::size_t index) {
      const auto& [key, problem, was_removed] = report.damage[index];
      return json::Object{{"key", key.hex()}, {"problem", json_text(problem)}, {"removed", was_removed}};
    });
  } else {
    for (const cache::Damage& one : report.damage) {
      print_line(printable(one.problem) + (one.removed ? ": removed" : ""));
    }
    print_line(detail::concat(report.good, " good, ", report.damage.size(), " damaged, ", report.newer_format,
                              " of a newer format",
                              clean || repair ? "" : "; --repair removes damaged entries"));
  }
  return clean ? exit_success : exit_failure;
}

int print_removal(const cache::PruneReport& report, bool dry_run, bool as_json) {
  if (as_json) {
    const json::Object summary{{"dry_run", dry_run},
                               {"removed", json_count(report.removed.size())},
                               {"removed_bytes", json_count(report.removed_bytes)},
                               {"kept", json_count(report.kept)},
                               {"kept_bytes", json_count(report.kept_bytes)},
                               {"temporary_files", json_count(report.leftovers)},
                               {"failed", json_count(report.failures)}};
    print_json_list(summary, "entries", report.removed.size(), [&](std::size_t index) {
      return json::Object{{"key", report.removed[index].key.hex()},
                          {"bytes", json_count(report.removed[index].bytes)}};
    });
  } else {
    if (dry_run) {
      for (const cache::StoredFile& file : report.removed)
        print_line(file.key.hex() + "  " + format_size(file.bytes));
    }
    const std::string leftovers =
        report.leftovers == 0 ? "" : detail::concat(" and ", report.leftovers, " abandoned files");
    print_line(detail::concat(dry_run ? "would remove " : "removed ", entry_count(report.removed.size()),
                              " (", format_size(report.removed_bytes), ")", leftovers, ", leaving ",
                              entry_count(report.kept), " (", format_size(report.kept_bytes), ")"));
  }
  if (report.failures == 0) return exit_success;
  print_note(detail::concat("cukiln: files that could not be removed: ", report.failures, "; ",
                            report.first_failure));
  return exit_failure;
}

int run_cache_prune(Arguments& arguments) {
  const CacheFolderOption where(arguments);
  arguments.text("--max-size", "SIZE",
                 "Remove the least recently used down to this, such as 2G (default: the cache's limit)");
  arguments.text("--max-age", "AGE", "Remove entries unused for this long, such as 30d");
  const bool& dry_run = arguments.flag("--dry-run", "List what would go, and remove nothing");
  arguments.parse();

  cache::PruneRules rules{.max_bytes = size_in(arguments, "--max-size"),
                          .max_age = age_in(arguments, "--max-age"),
                          .dry_run = dry_run};
  if (const std::uint64_t limit = *Runtime().options().cache_max_bytes;
      limit != 0 && !rules.max_bytes && !rules.max_age) {
    rules.max_bytes = limit;
  }
  const std::optional<cache::Folder> folder = where.open();
  return print_removal(folder ? cache::prune(*folder, rules) : cache::PruneReport{}, dry_run,
                       arguments.json());
}

int run_cache_clear(Arguments& arguments) {
  const CacheFolderOption where(arguments);
  arguments.parse();
  const std::optional<cache::Folder> folder = where.open();
  return print_removal(folder ? cache::clear(*folder) : cache::PruneReport{}, false, arguments.json());
}

const Command cache_verify_command("cache verify", "Check every entry; exit 1 if damage remains",
                                   run_cache_verify);
const Command cache_prune_command("cache prune", "Remove old entries and abandoned files", run_cache_prune);
const Command cache_clear_command("cache clear", "Remove all of cuKiln's files from the cache",
                                  run_cache_clear);

}  // namespace
}  // namespace cukiln::cli
