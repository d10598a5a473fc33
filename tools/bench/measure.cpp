#include "tools/bench/measure.hpp"

#include <algorithm>

#include "tools/bench/case_tensors.hpp"

namespace cukiln::bench {
namespace {

/// The CPU reference takes seconds, and its noise matters little.
constexpr int kMaxHostSamples = 3;

void record(Row& row, Timing timing, std::string method) {
  row.sample_count = std::ssize(timing.samples_us);
  row.timing = std::move(timing);
  row.method = std::move(method);
}

void give_up(Row& row, const char* status, const Error& error) {
  row.status = status;
  row.message = error.log().empty() ? error.what() : detail::concat(error.what(), "\n", error.log());
}

Timing time_cpu_reference(const Case& of, const testing::HostCase& inputs) {
  Timing timing;
  for (int sample = std::min(of.options.timer.samples.value_or(1), kMaxHostSamples); sample > 0; --sample) {
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): it is written through its views.
    const testing::HostCase copy(inputs);
    const auto start = std::chrono::steady_clock::now();
    of.operation->reference(copy.call());
    timing.samples_us.push_back(
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count());
  }
  static_cast<Statistics&>(timing) = summarize(timing.samples_us);
  return timing;
}

/// Also skips the configurations that the planner refuses.
std::size_t largest_workspace(Runtime& runtime, const Case& of, std::vector<Row>& rows) {
  std::size_t largest = 0;
  for (std::size_t index = 0; index < rows.size(); ++index) {
    const Contender& contender = of.contenders[index];
    if (!contender.is_shipped()) continue;
    try {
      largest =
          std::max(largest, kit::workspace_bytes(runtime, nullptr, *of.operation, of.values_for(contender)));
    } catch (const Error& error) {
      give_up(rows[index], contender.configuration.empty() ? "failed" : "skipped", error);
    }
  }
  return largest;
}

void record_check(Row& row, const testing::Comparison& comparison, const CaseOptions& options) {
  if (!options.refcheck) return;
  row.check = comparison ? "passed" : "failed";
  if (comparison) return;
  row.message = "the results differ from the reference: " + comparison.message;
  if (!options.allow_mismatch) row.status = "failed";
}

void measure_on_gpu(Runtime& runtime, Timer& timer, const Case& of, Inputs& inputs, std::vector<Row>& rows) {
  CaseTensors tensors(runtime, of, inputs, largest_workspace(runtime, of, rows));
  std::vector<Workload> workloads;
  std::vector<Row*> timed;
  for (std::size_t index = 0; index < rows.size(); ++index) {
    Row& row = rows[index];
    if (row.status != "ok" || row.backend == kCpuReference) continue;
    try {
      Implementation implementation = tensors.implement(of.contenders[index]);
      // This call is all that --profile makes.
      record_check(row, tensors.try_out(implementation), of.options);
      if (row.status != "ok" || of.options.profile) continue;
      workloads.push_back({std::move(implementation.run), tensors.state()});
      timed.push_back(&row);
    } catch (const Error& error) {
      give_up(row, error.code() == ErrorCode::unsupported_target ? "skipped" : "failed", error);
    }
  }
  std::vector<Timing> timings = timer.time_interleaved(workloads, of.options.timer);
  for (std::size_t index = 0; index < timed.size(); ++index) {
    const char* method = name_of(timings[index].method);
    record(*timed[index], std::move(timings[index]), method);
  }
}

}  // namespace

Row blank_row(const Case& of, const Contender& contender) {
  return {.routine = of.routine,
          .settings = of.settings(),
          .backend = contender.label(),
          .resolved_backend = contender.resolved_label(),
          .tag = of.options.tag,
          .command = of.command(),
          .l2 = name_of(of.options.timer.l2),
          .replayed_graph = of.options.timer.use_graph,
          .seed = of.options.seed};
}

std::vector<Row> measure(Runtime& runtime, Timer& timer, const Case& of, Inputs& inputs) {
  std::vector<Row> rows;
  rows.reserve(of.contenders.size());
  for (const Contender& contender : of.contenders) rows.push_back(blank_row(of, contender));
  // The tensors are freed before the copy's buffers are allocated.
  measure_on_gpu(runtime, timer, of, inputs, rows);

  double copy_us = 0;
  if (inputs.periods.cost.bytes > 0 && std::ranges::any_of(rows, &Row::is_timed)) {
    copy_us =
        timer.time_copy(static_cast<std::size_t>(inputs.periods.cost.bytes), of.options.timer).median_us;
  }
  for (Row& row : rows) {
    if (row.backend == kCpuReference && inputs.host && !of.options.profile) {
      record(row, time_cpu_reference(of, *inputs.host), "host");
    }
    row.bytes = inputs.periods.cost.bytes;
    row.flops = inputs.periods.cost.flops;
    row.copy_us = copy_us;
  }
  return rows;
}

}  // namespace cukiln::bench
