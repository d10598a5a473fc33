#include <unistd.h>

#include <cukiln/deploy.hpp>
#include <cukiln/detail/text.hpp>
#include <cukiln/ops.hpp>

#include "tools/cli/command.hpp"
#include "tools/cli/output.hpp"
#include "tools/cli/request_options.hpp"

namespace cukiln::cli {
namespace {

using detail::concat;

/// On standard error: a bar on a terminal, and a line for each variant elsewhere.
class ProgressDisplay {
 public:
  explicit ProgressDisplay(bool lines_only) : bar_(!lines_only && ::isatty(STDERR_FILENO) != 0) {}
  ProgressDisplay(const ProgressDisplay&) = delete;
  ProgressDisplay& operator=(const ProgressDisplay&) = delete;
  ~ProgressDisplay() {
    if (bar_) llvm::errs() << "\r\x1b[K";
  }

  void show(const PrecompileProgress& progress) {
    const std::string count = concat(progress.done, "/", progress.total);
    if (!bar_) {
      return print_note(concat("[", count, "] ", name_of(progress.outcome), " ",
                               progress.variant.target.name(), " ",
                               progress.variant.specialization.instantiation()));
    }
    failed_ += progress.outcome == Outcome::failed ? 1 : 0;
    constexpr std::size_t width = 40;
    const std::size_t filled = width * progress.done / progress.total;
    llvm::errs() << concat("\r[", std::string(filled, '#'), std::string(width - filled, '.'), "] ", count,
                           failed_ == 0 ? "" : concat(", ", failed_, " failed"));
  }

 private:
  bool bar_;
  std::size_t failed_ = 0;
};

void parse_shard(llvm::StringRef text, PrecompileOptions& options) {
  const auto [index, count] = text.split('/');
  if (index.getAsInteger(10, options.shard) || count.getAsInteger(10, options.shards) || options.shards < 1 ||
      options.shard < 0 || options.shard > options.shards) {
    throw UsageError("--shard is '" + text.str() + "'; expected I/N, with I from 0 to N-1 or from 1 to N");
  }
}

void print_report_json(const PrecompileReport& report, const PrecompileOptions& options,
                       json::Array pending) {
  const auto number = [](std::size_t count) { return static_cast<std::int64_t>(count); };
  json::Array failures;
  for (const Failure& failure : report.failures) {
    json::Object item = to_json(failure.error);
    item["what"] = json_text(failure.what);
    failures.push_back(std::move(item));
  }
  json::Object document{
      {"compiled", number(report.compiled)},
      {"cached", number(report.cached)},
      {"failed", number(report.failures.size())},
      {"pending", number(report.pending)},
      {"total", number(report.compiled + report.cached + report.pending + report.failures.size())},
      {"failures", std::move(failures)}};
  if (options.dry_run) document["variants"] = std::move(pending);
  if (!options.dry_run && !options.bundle.empty() && report.failures.empty())
    document["bundle"] = json_text(options.bundle);
  print_json(std::move(document));
}

int run_precompile(Arguments& arguments) {
  const std::string& path = arguments.required("MANIFEST", "", "The manifest");
  const int& jobs =
      arguments.count("-j,--jobs", "Compiles at once (default: what the cgroup's CPUs and memory allow)");
  const std::string& bundle =
      arguments.text("--bundle", "FILE", "Also write the variants to a bundle, if none failed");
  const Words& archs = arguments.list("--arch", "SM,...", "Architectures in place of the manifest's", ',');
  const std::string& shard =
      arguments.text("--shard", "I/N", "Take one of N parts; I counts from 0 or from 1", "0/1");
  const std::string& tuning = arguments.text(
      "--tuning", "FILE", "Also the configurations of this tuning file (default CUKILN_TUNING)");
  const bool& dry_run =
      arguments.flag("--dry-run", "List the variants and whether each is cached; compile nothing");
  arguments.parse();

  PrecompileOptions options{.bundle = bundle, .dry_run = dry_run};
  parse_shard(shard, options);
  Runtime runtime({.on_miss = OnMiss::compile,
                   .jobs = jobs > 0 ? std::optional<int>(jobs) : std::nullopt,
                   .tuning = tuning.empty() ? std::nullopt : std::optional<std::string>(tuning)});
  const Manifest manifest = read_manifest(runtime, path, {&ops::catalogue(), parse_targets(archs)});

  PrecompileReport report;
  json::Array listed;
  {
    ProgressDisplay display(dry_run);
    options.on_progress = [&](const PrecompileProgress& progress) {
      const std::string& kernel = progress.variant.specialization.instantiation();
      const std::string arch = progress.variant.target.name();
      if (!dry_run) return display.show(progress);
      if (!arguments.json()) return print_line(concat(name_of(progress.outcome), " ", arch, " ", kernel));
      listed.push_back(
          json::Object{{"kernel", json_text(kernel)}, {"arch", arch}, {"state", name_of(progress.outcome)}});
    };
    report = precompile(runtime, manifest, options);
  }

  for (const Failure& failure : report.failures) {
    print_error({failure.error.code(), concat("failed: ", failure.what, ": ", failure.error.what()),
                 failure.error.log()});
  }
  if (!report.failures.empty() && !bundle.empty() && !dry_run)
    print_note("cukiln: " + bundle + " was not written");
  if (arguments.json()) {
    print_report_json(report, options, std::move(listed));
  } else {
    print_line(concat(dry_run ? concat(report.pending, " to compile") : concat(report.compiled, " compiled"),
                      ", ", report.cached, " cached, ", report.failures.size(), " failed"));
  }
  return report.failures.empty() ? exit_success : exit_failure;
}

const Command precompile_command("precompile",
                                 "Compile every variant of a manifest, into the cache or a bundle",
                                 run_precompile);

}  // namespace
}  // namespace cukiln::cli
