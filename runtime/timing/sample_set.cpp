#include "runtime/timing/sample_set.hpp"

#include <llvm/Demangle/Demangle.h>

#include <algorithm>
#include <cukiln/detail/text.hpp>

namespace cukiln::timing {
namespace {

using Chosen = std::vector<const Sample*>;

template <class Read>
std::vector<double> values_of(const Chosen& samples, Read read) {
  std::vector<double> values(samples.size());
  std::ranges::transform(samples, values.begin(), read);
  return values;
}

std::vector<Timing::Part> median_parts(Chosen samples) {
  std::vector<Timing::Part> parts = samples.front()->parts;
  std::erase_if(samples, [&](const Sample* sample) {
    return !std::ranges::equal(sample->parts, parts, {}, &Timing::Part::name, &Timing::Part::name);
  });
  for (std::size_t index = 0; index < parts.size(); ++index) {
    const auto time_of_part = [index](const Sample* sample) { return sample->parts[index].median_us; };
    parts[index] = {llvm::demangle(parts[index].name), summarize(values_of(samples, time_of_part)).median_us};
  }
  return parts;
}

/// In any order, since work on several streams can start in any.
bool do_the_same_work(const Chosen& samples) {
  return std::ranges::all_of(samples, [&](const Sample* sample) {
    return std::ranges::is_permutation(sample->parts, samples.front()->parts, {}, &Timing::Part::name,
                                       &Timing::Part::name);
  });
}

}  // namespace

void SampleSet::add(Sample sample) {
  (sample.clock_mhz < lowest_clock_mhz_ ? throttled_ : kept_).push_back(std::move(sample));
}

Timing SampleSet::result(std::size_t count) const {
  Chosen chosen;
  for (const std::vector<Sample>* group : {&kept_, &throttled_}) {
    for (const Sample& sample : *group) {
      if (chosen.size() < count) chosen.push_back(&sample);
    }
  }
  Timing timing;
  timing.samples_us = values_of(chosen, &Sample::us);
  static_cast<Statistics&>(timing) = summarize(timing.samples_us);
  timing.parts = median_parts(chosen);
  timing.sm_clock_mhz = summarize(values_of(chosen, &Sample::clock_mhz)).median_us;
  timing.throttled_samples = static_cast<int>(throttled_.size());
  if (chosen.size() > kept_.size()) {
    timing.warnings.push_back(detail::concat("the GPU stayed throttled: ", chosen.size() - kept_.size(),
                                             " of ", chosen.size(), " samples ran below ",
                                             static_cast<int>(lowest_clock_mhz_), " MHz"));
  }
  if (!do_the_same_work(chosen)) {
    timing.warnings.emplace_back("the timed calls did not all run the same kernels, copies and fills");
  }
  return timing;
}

}  // namespace cukiln::timing
