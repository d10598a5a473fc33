// Runs cases in order, and reports each as it ends.
#pragma once

#include <functional>

#include "tools/bench/cases.hpp"
#include "tools/bench/row.hpp"

namespace cukiln::bench {

struct SessionOptions {
  Words output_paths;
  /// Locked while a case is on the GPU, so that several processes can take turns.
  std::string lock_file;
  /// For cases without an --autotune_cache.
  std::string tuning_file;
  /// Progress goes to standard error, so that standard output is free for one JSON document.
  bool keep_output_free = false;
};

struct SessionOutcome {
  /// As in `Results`.
  Settings environment;
  bool any_failed = false;
  /// By SIGINT or SIGTERM, after the case that was running.
  bool interrupted = false;
};

/// Keeps no row, but hands each to `take`. A case that fails gives a row that says so, and the rest go on.
/// Throws no_gpu before it touches a file.
SessionOutcome run_session(Runtime& runtime, std::vector<Case> cases, const SessionOptions& options,
                           const std::function<void(Row)>& take);

/// Prints why a case failed: its place in a list, then the reason.
void print_failure(const Case& of, const std::string& reason, bool keep_output_free);

}  // namespace cukiln::bench
