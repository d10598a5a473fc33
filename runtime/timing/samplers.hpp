// The three timing methods. The rig and the subjects must outlive a sampler.
#pragma once

#include <memory>
#include <span>

#include "runtime/timing/schedule.hpp"
#include "runtime/timing/subject.hpp"

namespace cukiln::timing {

static_assert(Rig::kMaxReadings >= 2 * Sampler::kMaxBatch, "a sample takes up to two readings");

/// Throws CuptiUnavailable.
std::unique_ptr<Sampler> make_cupti_sampler(Rig& rig, std::span<Subject> subjects);
std::unique_ptr<Sampler> make_event_sampler(Rig& rig, std::span<Subject> subjects);
std::unique_ptr<Sampler> make_graph_sampler(Rig& rig, std::span<Subject> subjects, int calls_per_graph);

}  // namespace cukiln::timing
