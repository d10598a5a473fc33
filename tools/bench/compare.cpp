#include "tools/bench/compare.hpp"

#include <algorithm>
#include <cukiln/detail/text.hpp>
#include <deque>
#include <map>

namespace cukiln::bench {
namespace {

bool has_failed(const Row& row) { return row.status == "failed" || row.check == "failed"; }

bool is_slower(const Statistics& one, const Statistics& other, double threshold) {
  return one.median_us > other.median_us * (1 + threshold) && one.lower_quartile_us > other.upper_quartile_us;
}

Verdict judge(const Row& before, const Row& after, double threshold) {
  if (has_failed(before) != has_failed(after))
    return has_failed(after) ? Verdict::now_fails : Verdict::now_works;
  if (!before.is_timed() || !after.is_timed()) return Verdict::untimed;
  if (is_slower(after.timing, before.timing, threshold)) return Verdict::slower;
  return is_slower(before.timing, after.timing, threshold) ? Verdict::faster : Verdict::same;
}

}  // namespace

std::vector<Change> compare_results(const Results& before, const Results& after, double threshold) {
  const auto key_of = [](const Row& row) {
    return std::tuple(row.routine, row.settings, row.backend, row.l2);
  };
  std::map<decltype(key_of({})), std::deque<const Row*>> unpaired;
  for (const Row& row : before.rows) unpaired[key_of(row)].push_back(&row);

  std::vector<Change> changes;
  for (const Row& row : after.rows) {
    std::deque<const Row*>& earlier = unpaired[key_of(row)];
    if (earlier.empty()) {
      changes.push_back({nullptr, &row, has_failed(row) ? Verdict::now_fails : Verdict::added});
    } else {
      changes.push_back({earlier.front(), &row, judge(*earlier.front(), row, threshold)});
      earlier.pop_front();
    }
  }
  for (const auto& [key, rows] : unpaired) {
    for (const Row* row : rows) changes.push_back({row, nullptr, Verdict::missing});
  }
  return changes;
}

std::vector<std::string> caveats(const Results& before, const Results& after,
                                 const std::vector<Change>& changes) {
  std::vector<std::string> all;
  if (before.about("gpu") != after.about("gpu")) {
    all.push_back(detail::concat("the GPUs differ: ", before.about("gpu"), " and ", after.about("gpu")));
  }
  const auto methods_differ = [](const Change& change) {
    return change.before != nullptr && change.after != nullptr && change.before->is_timed() &&
           change.after->is_timed() && change.before->method != change.after->method;
  };
  if (const auto count = std::ranges::count_if(changes, methods_differ); count != 0) {
    all.push_back(detail::concat("the timing methods differ in ", count, " of the rows"));
  }
  return all;
}

}  // namespace cukiln::bench
