// The tuner's decisions, which need no GPU.
#pragma once

#include <cukiln/tuning.hpp>

namespace cukiln::timing {

/// A trial for each candidate, discarded if it does not compile, spills, or fails its check.
std::vector<Trial> screen(Runtime& runtime, Target target, const std::vector<Candidate>& candidates);

/// The fastest that was timed, unless the default is as fast within the noise.
std::size_t choose(const std::vector<Candidate>& candidates, const std::vector<Trial>& trials);

}  // namespace cukiln::timing
