// What changed between two runs.
#pragma once

#include "tools/bench/row.hpp"

namespace cukiln::bench {

enum class Verdict { same, faster, slower, now_fails, now_works, untimed, added, missing };

constexpr const char* name_of(Verdict verdict) {
  constexpr const char* names[] = {"same",      "faster",  "slower", "now fails",
                                   "now works", "untimed", "added",  "missing"};
  return names[static_cast<int>(verdict)];
}

struct Change {
  /// Null for a case that only the other run has.
  const Row* before;
  const Row* after;
  Verdict verdict;

  const Row& row() const { return after != nullptr ? *after : *before; }
  bool is_regression() const { return verdict == Verdict::slower || verdict == Verdict::now_fails; }
  /// It was timed, and is now missing or skipped.
  bool is_lost() const {
    return before != nullptr && before->is_timed() && (after == nullptr || !after->is_timed());
  }
};

/// Pairs rows by routine, settings, back end and L2 state; repeats pair in order. A change counts when the
/// medians differ by more than `threshold`, a share, and the middle halves of the samples do not overlap.
std::vector<Change> compare_results(const Results& before, const Results& after, double threshold);

/// What makes the two runs unlike, such as their GPUs.
std::vector<std::string> caveats(const Results& before, const Results& after,
                                 const std::vector<Change>& changes);

}  // namespace cukiln::bench
