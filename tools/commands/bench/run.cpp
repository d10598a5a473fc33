#include <llvm/Support/FileSystem.h>

#include <map>
#include <set>

#include "tools/bench/inputs.hpp"
#include "tools/bench/result_files.hpp"
#include "tools/bench/session.hpp"
#include "tools/bench/tune_case.hpp"
#include "tools/cli/command.hpp"
#include "tools/cli/output.hpp"

namespace cukiln::cli {
namespace {

using bench::Case;
using bench::Row;
using detail::concat;

constexpr const char* kBenchHelp = R"(Times operations on the GPU, against a copy of the same traffic.

Usage: cukiln bench --routine OP [--SETTING VALUE...] [options]
       cukiln bench --testlist FILE... [options]
       cukiln bench compare OLD NEW
       cukiln bench report RESULTS... -o PAGE

`cukiln ops OP` lists an operation's settings. A flag with several values sweeps them. A tunable's
values, or `all`, become back ends of one case.

  -R, --routine OP...         The operation
  --testlist FILE...          A case on each line; the flags given here apply beneath each line's own
  --backends NAME...          cukiln (default), cukiln:TUNABLE=VALUE,..., cukiln:all, reference, or a
                              library that the operation names
  -n, --num_iters N           Samples (default 30)
  -d, --dry_run_iters N       Warm-up runs (default 5)
  --no_cuda_graph             Launch directly, and replay no graph
  --use_cuda_events           Time with events, not CUPTI
  --l2 written|read|warm      How L2 is flushed before each call (default written)
  --sleep_after_run           Rest after each sample, to stay clear of power limits
  --throttle_threshold SHARE  Take a sample again below this share of the clock (default 0.75)
  --random_seed N             Default 42
  --refcheck                  Compare the results with the reference
  --allow_output_mismatch     Report a mismatch, and time the back end all the same
  --profile                   One plain launch and no timing, for Nsight Compute
  --enable_pdl                Programmatic dependent launch, where the operation has the choice
  --autotune_cache FILE       Use the configurations of this tuning file (default CUKILN_TUNING)
  --autotune                  Tune each case first, and save to that file
  --output_path FILE...       CSV, or JSON if the name ends in .json
  --case_tag TEXT             A label for the rows
  --generate_repro_command    Print a command that repeats each case
  -v, -vv                     Print versions and each kernel's time; then the tensors too
  --compile_only              Compile the cases' kernels and time nothing; needs no GPU with --arch SM
  -j, --jobs N                Compiles at once
  --lock_file FILE            Hold this lock during each case, so that processes can share a GPU
  --json                      Print one JSON document)";

struct BenchRequest {
  std::vector<Case> cases;
  bench::SessionOptions session;
  RuntimeOptions runtime;
  bool compile_only = false;
  std::optional<Target> target;
};

BenchRequest read_bench_request(bench::Flags flags) {
  BenchRequest request;
  request.session = {.output_paths = flags.take("output_path"),
                     .lock_file = flags.take_one("lock_file").value_or(""),
                     .keep_output_free = flags.take_switch("json")};
  request.compile_only = flags.take_switch("compile_only");
  if (const auto jobs = flags.take_one("jobs"))
    request.runtime.jobs = bench::parse_integer("jobs", *jobs, 1, 4096);
  if (const auto arch = flags.take_one("arch")) request.target = Target::parse(*arch);
  detail::require(!request.target || request.compile_only, "--arch needs --compile_only");

  for (const std::string& list : bench::Flags(flags).take("testlist")) {
    for (const std::string& output : request.session.output_paths) {
      detail::require(!llvm::sys::fs::equivalent(list, output),
                      "--output_path would overwrite the test list ", list);
    }
  }
  request.cases = bench::read_cases(flags);
  // Each case applies its tuning itself, so that its rows can name the configuration.
  request.session.tuning_file = Runtime().options().tuning.value_or("");
  request.runtime.tuning = "";
  return request;
}

/// The kernels of a case, but for configurations that the planner refuses.
std::vector<Specialization> kernels_to_compile(Runtime& runtime, const Case& of, const DeviceInfo& device) {
  detail::require(of.error.empty(), of.error);
  kit::make_plan(runtime, *of.operation, of.values, device.target);
  std::vector<Specialization> all;
  for (const bench::Contender& contender : of.contenders) {
    try {
      llvm::append_range(all, bench::kernels_of(runtime, of, contender, device));
    } catch (const Error&) {
      if (contender.configuration.empty()) throw;
    }
  }
  return all;
}

int compile_cases(Runtime& runtime, BenchRequest& request) {
  // Without a GPU to ask, the H100's count.
  constexpr int kUsualSmCount = 132;
  const DeviceInfo device =
      request.target ? DeviceInfo{.target = *request.target, .sm_count = kUsualSmCount} : device_of();
  bench::apply_tuning(request.cases, request.session.tuning_file, device);
  std::int64_t failed = 0;
  const auto guarded = [&](const Case& of, auto step) {
    try {
      step();
    } catch (const Error& error) {
      bench::print_failure(of, concat(error.what(), "\n", error.log()), request.session.keep_output_free);
      ++failed;
    }
  };
  std::vector<std::pair<const Case*, std::shared_future<BinaryPtr>>> pending;
  for (const Case& one : request.cases) {
    guarded(one, [&] {
      for (const Specialization& kernel : kernels_to_compile(runtime, one, device)) {
        pending.emplace_back(&one, runtime.compile_async(kernel, device.target));
      }
    });
  }
  // The timer has kernels of its own.
  if (!request.target) const Timer timer(runtime);
  std::set<std::string> keys;
  for (const auto& compile : pending)
    guarded(*compile.first, [&] { keys.insert(compile.second.get()->key); });
  if (request.session.keep_output_free) {
    print_json(json::Object{
        {"cases", std::ssize(request.cases)}, {"kernels", std::ssize(keys)}, {"failed", failed}});
  } else {
    print_line(concat(request.cases.size(), " cases, ", keys.size(), " kernels ready, ", failed, " failed"));
  }
  return failed == 0 ? exit_success : exit_failure;
}

/// Leaves out the settings that all cases of a routine share, which its [INFO] lines have given.
class ClosingTable {
 public:
  explicit ClosingTable(const std::vector<Case>& cases) {
    for (const Case& one : cases) {
      if (one.operation == nullptr) continue;
      const Settings settings = one.settings();
      std::erase_if(shared_.try_emplace(one.routine, settings).first->second,
                    [&](const auto& setting) { return !llvm::is_contained(settings, setting); });
    }
  }

  void add(Row row) {
    std::erase_if(row.settings,
                  [&](const auto& setting) { return llvm::is_contained(shared_[row.routine], setting); });
    const auto [time, bandwidth, rate, share] = row.figures();
    table_.add({row.routine, row.backend, row.status == "ok" ? time : row.status,
                row.is_timed() ? bench::fixed(row.timing.deviation_us, 2) : "-", bandwidth, rate, share,
                row.method, row.check,
                row.routine.empty()
                    ? row.command
                    : concat(row.tag, row.tag.empty() ? "" : " ", bench::settings_text(row.settings))});
  }

  void print() const {
    print_line("");
    table_.print();
  }

 private:
  std::map<std::string, Settings> shared_;
  Table table_{{"ROUTINE", "BACKEND", ">TIME us", ">STD us", ">TB/s", ">TFLOP/s", ">OF COPY", "METHOD",
                "CHECK", "CASE"}};
};

int run_bench(Arguments& arguments) {
  BenchRequest request;
  try {
    const bench::Flags flags(bench::Words(arguments.words().begin(), arguments.words().end()));
    if (flags.has("help")) return print_line(kBenchHelp), exit_success;
    request = read_bench_request(flags);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_argument) throw;
    throw UsageError(concat(error.what(), "; see `cukiln bench --help`"));
  }
  Runtime runtime(request.runtime);
  if (request.compile_only) return compile_cases(runtime, request);

  const bool as_json = request.session.keep_output_free;
  ClosingTable table(request.cases);
  std::vector<Row> rows;
  const bench::SessionOutcome outcome = bench::run_session(
      runtime, std::move(request.cases), request.session,
      [&](Row row) { as_json ? rows.push_back(std::move(row)) : table.add(std::move(row)); });
  if (as_json) {
    llvm::outs() << bench::results_json({outcome.environment, std::move(rows)});
  } else {
    table.print();
  }
  if (outcome.interrupted) print_note("cukiln: interrupted; the rows so far are kept");
  return outcome.interrupted || outcome.any_failed ? exit_failure : exit_success;
}

const Command bench_command("bench", "Time operations on the GPU, against a copy of the same traffic",
                            run_bench);

}  // namespace
}  // namespace cukiln::cli
