// The commands that read results, and need no GPU.
#include <llvm/ADT/StringExtras.h>

#include <llvm/Support/Path.h>

#include <cukiln/detail/text.hpp>

#include "tools/bench/compare.hpp"
#include "tools/bench/flags.hpp"
#include "tools/bench/report.hpp"
#include "tools/bench/result_files.hpp"
#include "tools/cli/command.hpp"
#include "tools/cli/output.hpp"

namespace cukiln::cli {
namespace {

using bench::Change;
using detail::concat;

constexpr cache::OutputKind report_kind{
    "a report", [](std::string_view start) { return start.starts_with(bench::report_start); }};

double median_of(const bench::Row* row) {
  return row != nullptr && row->is_timed() ? row->timing.median_us : 0;
}

void print_changes(const std::vector<Change>& changes) {
  Table table({"ROUTINE", "BACKEND", ">OLD us", ">NEW us", ">CHANGE", "VERDICT", "CASE"});
  for (const Change& change : changes) {
    const double before = median_of(change.before);
    const double after = median_of(change.after);
    const auto time = [](double us) { return us > 0 ? bench::fixed(us, 2) : "-"; };
    table.add({change.row().routine, change.row().backend, time(before), time(after),
               before > 0 && after > 0
                   ? concat(after >= before ? "+" : "", bench::fixed(100 * (after / before - 1), 1), "%")
                   : "-",
               name_of(change.verdict), bench::settings_text(change.row().settings)});
  }
  table.print();
}

json::Object change_json(const Change& change) {
  const auto time = [](const bench::Row* row) {
    return median_of(row) > 0 ? json::Value(median_of(row)) : nullptr;
  };
  json::Object settings;
  for (const auto& [name, value] : change.row().settings) settings[name] = json_text(value);
  return json::Object{{"routine", json_text(change.row().routine)},
                      {"backend", json_text(change.row().backend)},
                      {"settings", std::move(settings)},
                      {"old_us", time(change.before)},
                      {"new_us", time(change.after)},
                      {"verdict", name_of(change.verdict)}};
}

int run_bench_compare(Arguments& arguments) {
  const std::string& old_path = arguments.required("OLD", "", "The earlier results");
  const std::string& new_path = arguments.required("NEW", "", "The later results");
  const double& threshold = arguments.number("--threshold", "PERCENT", "A smaller change is noise", 3);
  const bool& gate = arguments.flag("--fail-on-regression",
                                    "Exit with 1 if a row is slower, newly fails, or has lost its time");
  arguments.parse();
  if (!(threshold >= 0)) throw UsageError("--threshold must be 0 or more");

  const bench::Results before = bench::read_results(old_path);
  const bench::Results after = bench::read_results(new_path);
  const std::vector<Change> changes = bench::compare_results(before, after, threshold / 100);
  if (llvm::none_of(changes, [](const Change& change) {
        return change.before != nullptr && change.after != nullptr;
      })) {
    throw Error(ErrorCode::invalid_argument, concat(old_path, " and ", new_path, " have no case in common"));
  }
  const std::vector<std::string> caveats = bench::caveats(before, after, changes);
  const std::int64_t regressions = std::ranges::count_if(changes, &Change::is_regression);
  const std::int64_t improvements = std::ranges::count(changes, bench::Verdict::faster, &Change::verdict);
  const std::int64_t missing = std::ranges::count(changes, bench::Verdict::missing, &Change::verdict);
  if (arguments.json()) {
    json::Array items;
    for (const Change& change : changes) items.push_back(change_json(change));
    print_json(json::Object{{"changes", std::move(items)},
                            {"regressions", regressions},
                            {"improvements", improvements},
                            {"missing", missing},
                            {"warnings", json_texts(caveats)}});
  } else {
    print_changes(changes);
    print_line(concat("\nRegressions: ", regressions, ". Improvements: ", improvements,
                      ". Missing: ", missing, "."));
    for (const std::string& caveat : caveats) print_note("cukiln: " + caveat);
  }
  return gate && (regressions != 0 ||
                  llvm::any_of(changes, [](const Change& change) { return change.is_lost(); }))
             ? exit_failure
             : exit_success;
}

int run_bench_report(Arguments& arguments) {
  const Words& paths = arguments.operands("RESULTS", "Files that `cukiln bench` wrote", true);
  const std::string& page = arguments.text("-o,--output", "FILE", "The page", "report.html");
  const std::string& title = arguments.text("--title", "TEXT", "The page's heading", "cuKiln benchmarks");
  arguments.parse();

  std::vector<bench::NamedResults> runs;
  std::int64_t rows = 0;
  for (const std::string& path : paths) {
    const auto is_namesake = [&](const std::string& other) {
      return llvm::sys::path::filename(other) == llvm::sys::path::filename(path);
    };
    const std::string name =
        llvm::count_if(paths, is_namesake) == 1 ? llvm::sys::path::filename(path).str() : path;
    rows += std::ssize(runs.emplace_back(bench::NamedResults{name, bench::read_results(path)}).results.rows);
  }
  if (rows == 0)
    throw Error(ErrorCode::invalid_file, "there is no row to report in " + llvm::join(paths, ", "));
  cache::OutputFile(page, report_kind, {paths.begin(), paths.end()}).write({bench::html_report(title, runs)});
  if (arguments.json()) {
    print_json(json::Object{{"page", json_text(page)}, {"rows", rows}});
  } else {
    print_note(concat("wrote ", page, " from ", rows, " rows"));
  }
  return exit_success;
}

const Command bench_compare_command("bench compare",
                                    "Mark the changes between two runs that exceed the noise",
                                    run_bench_compare);
const Command bench_report_command("bench report", "Chart results in one self-contained HTML page",
                                   run_bench_report);

}  // namespace
}  // namespace cukiln::cli
