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

Timing time_cpu_reference(const Case& of, const detail::HostCase& inputs) {
  Timing timing;
  for (int sample = std::min(of.options.timer.samples.value_or(1), kMaxHostSamples); sample > 0; --sample) {
    const detail::HostCase copy(inputs);
    const auto start = std::chrono::steady_clock::now();
    of.operation->reference(copy.call());
    timing.samples_us.push_back(
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count());
  }
  static_cast<Statistics&>(timing) = summarize(timing.samples_us);
  return timing;
}

class Measurement {
 public:
  Measurement(Runtime& runtime, const Case& of, Inputs& inputs, std::vector<Row>& rows)
      : runtime_(&runtime),
        case_(&of),
        inputs_(&inputs),
        rows_(&rows),
        tensors_(of, inputs, largest_workspace()) {
    if (!of.options.refcheck || inputs.expected || !inputs.host) return;
    run_once(reference_backend(of)->make(runtime, tensors_.call()));
    tensors_.download(inputs.expected.emplace(*inputs.host));
  }

  void run(Timer& timer) {
    std::vector<Workload> workloads;
    std::vector<Row*> timed;
    for (std::size_t index = 0; index < rows_->size(); ++index) {
      Row& row = (*rows_)[index];
      const Contender& contender = case_->contenders[index];
      if (row.status != "ok" || contender.backend == kCpuReference) continue;
      try {
        Implementation implementation = try_out(contender, row);
        if (row.status != "ok" || case_->options.profile) continue;
        workloads.push_back({std::move(implementation.run), tensors_.state()});
        timed.push_back(&row);
      } catch (const Error& error) {
        give_up(row, error.code() == ErrorCode::unsupported_target ? "skipped" : "failed", error);
      }
    }
    if (workloads.empty()) return;
    if (!tensors_.state().empty() || case_->options.refcheck) tensors_.reset();
    std::vector<Timing> timings = timer.time_interleaved(workloads, case_->options.timer);
    for (std::size_t index = 0; index < timed.size(); ++index) {
      const char* method = name_of(timings[index].method);
      record(*timed[index], std::move(timings[index]), method);
    }
  }

 private:
  /// Also skips the configurations that the planner refuses.
  std::size_t largest_workspace() {
    std::size_t largest = 0;
    for (std::size_t index = 0; index < rows_->size(); ++index) {
      const Contender& contender = case_->contenders[index];
      if (!contender.is_shipped()) continue;
      try {
        largest = std::max(largest, detail::workspace_bytes(*runtime_, nullptr, *case_->operation,
                                                            case_->values_for(contender)));
      } catch (const Error& error) {
        give_up((*rows_)[index], contender.configuration.empty() ? "failed" : "skipped", error);
      }
    }
    return largest;
  }

  Implementation implement(const Contender& contender) {
    if (contender.extension != nullptr) return contender.extension->make(*runtime_, tensors_.call());
    detail::Call call = tensors_.call();
    call.values = case_->values_for(contender);
    return {[runtime = runtime_, call](Stream stream) mutable { detail::run(*runtime, stream, call); }};
  }

  void run_once(const Implementation& implementation) {
    is_fresh_ = false;
    implementation.run(stream_);
    if (implementation.finish && case_->options.refcheck) implementation.finish(stream_);
    synchronize(stream_);
  }

  /// One plain call, which is all that --profile makes, and the check.
  Implementation try_out(const Contender& contender, Row& row) {
    const CaseOptions& options = case_->options;
    if (!is_fresh_ && (options.refcheck || !tensors_.state().empty())) tensors_.reset();
    Implementation implementation = implement(contender);
    run_once(implementation);
    if (!inputs_->expected) return implementation;
    const testing::Comparison comparison = tensors_.check(*inputs_->expected);
    row.check = comparison ? "passed" : "failed";
    if (!comparison) row.message = "the results differ from the reference: " + comparison.message;
    if (!comparison && !options.allow_mismatch) row.status = "failed";
    return implementation;
  }

  Runtime* runtime_;
  const Case* case_;
  Inputs* inputs_;
  std::vector<Row>* rows_;
  OwnedStream stream_;
  CaseTensors tensors_;
  bool is_fresh_ = true;
};

}  // namespace

Row blank_row(const Case& of, const Contender& contender) {
  if (of.operation == nullptr) return {};
  return {.routine = of.routine,
          .settings = of.settings(),
          .backend = contender.label(),
          .resolved_backend =
              contender.backend == "auto" && contender.configuration.empty() ? kShipped : contender.label(),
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
  Measurement(runtime, of, inputs, rows).run(timer);

  double copy_us = 0;
  if (inputs.cost.bytes > 0 && std::ranges::any_of(rows, &Row::is_timed)) {
    copy_us = timer.time_copy(static_cast<std::size_t>(inputs.cost.bytes), of.options.timer).median_us;
  }
  for (Row& row : rows) {
    if (row.backend == kCpuReference && inputs.host && !of.options.profile) {
      record(row, time_cpu_reference(of, *inputs.host), "host");
    }
    row.bytes = inputs.cost.bytes;
    row.flops = inputs.cost.flops;
    row.copy_us = copy_us;
  }
  return rows;
}

}  // namespace cukiln::bench
