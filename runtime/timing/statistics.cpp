#include <algorithm>
#include <cmath>
#include <cukiln/detail/text.hpp>
#include <cukiln/timer.hpp>
#include <numeric>

namespace cukiln {
namespace {

/// Interpolates between ranks, as NumPy's default does.
double quantile_of_sorted(const std::vector<double>& sorted, double share) {
  const double rank = share * static_cast<double>(sorted.size() - 1);
  const auto below = static_cast<std::size_t>(rank);
  return std::lerp(sorted[below], sorted[std::min(below + 1, sorted.size() - 1)], rank - std::floor(rank));
}

}  // namespace

Statistics summarize(std::vector<double> samples_us) {
  detail::require(!samples_us.empty(), "statistics need at least one sample");
  detail::require(std::ranges::all_of(samples_us, [](double sample) { return std::isfinite(sample); }),
                  "a sample is not a finite number");
  std::ranges::sort(samples_us);
  const auto count = static_cast<double>(samples_us.size());
  const double mean = std::accumulate(samples_us.begin(), samples_us.end(), 0.0) / count;
  double squares = 0;
  for (const double sample : samples_us) squares += (sample - mean) * (sample - mean);
  return {.median_us = quantile_of_sorted(samples_us, 0.5),
          .mean_us = mean,
          .deviation_us = std::sqrt(squares / count),
          .min_us = samples_us.front(),
          .lower_quartile_us = quantile_of_sorted(samples_us, 0.25),
          .upper_quartile_us = quantile_of_sorted(samples_us, 0.75),
          .max_us = samples_us.back()};
}

}  // namespace cukiln
