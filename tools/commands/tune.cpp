#include <llvm/Support/FileSystem.h>

#include "tools/bench/session.hpp"
#include "tools/bench/tune_case.hpp"
#include "tools/cli/command.hpp"
#include "tools/cli/output.hpp"

namespace cukiln::cli {
namespace {

using detail::concat;

constexpr const char* kTuneHelp = R"(Finds an operation's fastest configuration on this GPU, and stores it.

Usage: cukiln tune --routine OP [--SETTING VALUE...] -o FILE [options]
       cukiln tune --testlist FILE... -o FILE [options]

Cases are named, swept and timed as by `cukiln bench`. Values given for tunables are the only ones
tried. Set CUKILN_TUNING to the file to use the results.
)";

std::string configuration_name(const Settings& configuration) {
  return configuration.empty() ? "default" : bench::settings_text(configuration);
}

json::Object settings_json(const Settings& settings) {
  json::Object object;
  for (const auto& [name, value] : settings) object[name] = value;
  return object;
}

json::Object tuned_json(const bench::TunedCase& tuned) {
  json::Array trials;
  for (const Trial& trial : tuned.report.trials) {
    json::Object item{{"configuration", settings_json(trial.configuration)}};
    trial.discarded.empty() ? item["median_us"] = trial.timing.median_us
                            : item["discarded"] = json_text(trial.discarded);
    trials.push_back(std::move(item));
  }
  const TuningRecord& record = tuned.record;
  return json::Object{{"op", record.operation},
                      {"gpu", json_text(record.gpu)},
                      {"shape", settings_json(record.shape)},
                      {"max_count", record.max_count},
                      {"configuration", settings_json(record.configuration)},
                      {"median_us", record.median_us},
                      {"trials", std::move(trials)}};
}

void print_trials(const bench::Case& of, const TuneReport& report) {
  print_line(concat(of.routine, " ", bench::settings_text(of.settings())));
  Table table;
  for (const Trial& trial : report.trials) {
    const bool is_best = &trial == &report.trials[report.best];
    table.add({"", configuration_name(trial.configuration),
               trial.discarded.empty()
                   ? concat(bench::fixed(trial.timing.median_us, 2), " us", is_best ? ", stored" : "")
                   : "discarded: " + llvm::StringRef(trial.discarded).split('\n').first.str()});
  }
  table.print();
  llvm::outs().flush();
}

int run_tune(Arguments& arguments) {
  RuntimeOptions options{.tuning = ""};
  std::vector<bench::Case> cases;
  std::string file;
  try {
    bench::Flags flags(arguments.words());
    if (flags.has("help"))
      throw Described{kTuneHelp + bench::flags_help(bench::Use::tune), bench::flag_names(bench::Use::tune)};
    flags.take("json");
    if (const auto jobs = flags.take_one("jobs")) options.jobs = bench::parse_integer("jobs", *jobs, 1, 4096);
    file = flags.take_one("output").value_or(Runtime().options().tuning.value_or(""));
    cases = bench::read_cases(flags);
    detail::require(!file.empty(), "-o is missing, and CUKILN_TUNING is not set");
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_argument) throw;
    throw UsageError(concat(error.what(), "; see `cukiln tune --help`"));
  }
  for (bench::Case& one : cases) {
    one.options.autotune = one.options.refcheck = true;
    one.options.autotune_cache = file;
  }
  // A file that could not be added to is refused before the work, not after.
  if (llvm::sys::fs::exists(file)) Tuning::read(file);

  Runtime runtime(options);
  bench::InputQueue queue(runtime, device_of(), cases);
  Timer timer(runtime);
  json::Array results;
  std::int64_t failed = 0;
  for (const bench::Case& one : cases) {
    try {
      const bench::TunedCase tuned = bench::tune_case(runtime, timer, one, *queue.next());
      arguments.json() ? results.push_back(tuned_json(tuned)) : print_trials(one, tuned.report);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::io) throw;
      bench::print_failure(one, error.what(), arguments.json());
      ++failed;
    }
  }
  if (arguments.json())
    print_json(json::Object{{"file", json_text(file)}, {"tuned", std::move(results)}, {"failed", failed}});
  return failed == 0 ? exit_success : exit_failure;
}

const Command tune_command("tune", "Find an operation's fastest configuration on this GPU, and store it",
                           run_tune);

}  // namespace
}  // namespace cukiln::cli
