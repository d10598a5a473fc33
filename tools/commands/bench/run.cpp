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
)";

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
    const bench::Flags flags(arguments.words());
    if (flags.has("help"))
      throw Described{kBenchHelp + bench::flags_help(bench::Use::bench),
                      bench::flag_names(bench::Use::bench)};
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
