#include "runtime/timing/cupti.hpp"
#include "runtime/timing/samplers.hpp"

namespace cukiln::timing {
namespace {

class CuptiSampler final : public Sampler {
 public:
  CuptiSampler(Rig& rig, std::span<Subject> subjects) : rig_(&rig), subjects_(subjects) {}

  // The three probes and two waits are what split_into_calls goes by.
  void take(std::size_t workload) override {
    Subject& subject = subjects_[workload];
    subject.set_up(subject.stream());
    rig_->read_clock(subject.stream());
    wait_for_gpu();
    subject.call_behind_hold();
    wait_for_gpu();
    rig_->read_clock(subject.stream());
  }

  Batch collect() override {
    const std::vector<Reading> readings = rig_->take_readings();
    Trace::Records records = trace_.take();
    const auto calls = split_into_calls(std::move(records.activities), readings.size() / 2);
    Batch batch{.dropped_records = records.dropped};
    if (!calls || records.dropped != 0) return batch;

    const double us_per_unit = nanoseconds_per_unit(calls->back().closed - calls->front().opened,
                                                    readings.back().start_ns - readings.front().start_ns) /
                               1e3;
    for (std::size_t index = 0; index < calls->size(); ++index) {
      const TracedCall& call = (*calls)[index];
      if (call.work.empty())
        throw Error(ErrorCode::invalid_argument, "the timed call ran nothing on this GPU");
      Sample& sample = batch.samples.emplace_back();
      sample.us = static_cast<double>(call.span()) * us_per_unit;
      sample.clock_mhz = std::min(readings[2 * index].clock_mhz(), readings[2 * index + 1].clock_mhz());
      for (const Activity& part : call.work) {
        sample.parts.push_back({part.name, static_cast<double>(part.end - part.start) * us_per_unit});
      }
    }
    return batch;
  }

 private:
  Rig* rig_;
  std::span<Subject> subjects_;
  Trace trace_;
};

}  // namespace

std::unique_ptr<Sampler> make_cupti_sampler(Rig& rig, std::span<Subject> subjects) {
  return std::make_unique<CuptiSampler>(rig, subjects);
}

}  // namespace cukiln::timing
