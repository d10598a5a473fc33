// What `cukiln bench` finds.
#pragma once

#include <array>
#include <cukiln/catalogue.hpp>
#include <cukiln/timer.hpp>
#include <string>
#include <vector>

namespace cukiln::bench {

/// One back end of one case.
struct Row {
  std::string routine;
  Settings settings;
  std::string backend;
  /// What really ran: for the shipped operation, with any tuned configuration.
  std::string resolved_backend;
  std::string tag;
  /// "ok", "skipped" or "failed". Only a row that is ok has a time.
  std::string status = "ok";
  /// Why it was skipped, or failed, or missed its check.
  std::string message;
  /// "passed", "failed" or "not run".
  std::string check = "not run";
  std::string command;

  /// "cupti", "events", "graph", or "host" for the CPU reference.
  std::string method;
  std::string l2;
  bool replayed_graph = false;
  std::int64_t seed = 0;
  Timing timing;
  /// A file of CSV holds the count and not the samples.
  std::int64_t sample_count = 0;
  double bytes = 0;
  double flops = 0;
  /// The time of a copy with the same traffic; 0 if there is none.
  double copy_us = 0;

  bool is_timed() const { return status == "ok" && timing.median_us > 0; }
  double tb_per_second() const { return bytes / timing.median_us / 1e6; }
  double tflops() const { return flops / timing.median_us / 1e6; }
  double share_of_copy() const { return copy_us / timing.median_us; }
  /// The time in microseconds, TB/s, TFLOP/s and the share of a copy, as tables show them.
  std::array<std::string, 4> figures() const;
};

struct Results {
  /// Where they were measured: "gpu", "arch", "driver", "cuda_driver", "nvrtc", "cukiln" and "date".
  Settings environment;
  std::vector<Row> rows;

  /// One item of the environment; empty if it is not there.
  std::string about(std::string_view name) const;
};

/// With this many decimals.
std::string fixed(double value, int decimals);

/// FlashInfer's line for a timed row, with enough decimals for a fast kernel.
std::string perf_line(const Row& row);

}  // namespace cukiln::bench
