#include <utility>

#include "runtime/driver/api.hpp"
#include "runtime/timing/samplers.hpp"

namespace cukiln::timing {
namespace {

template <class... Arguments>
void call_driver(const char* name, Arguments... arguments) {
  driver::check(reinterpret_cast<CUresult (*)(Arguments...)>(driver::symbol(name))(arguments...), name);
}

class Event {
 public:
  Event() {
    CUevent event = nullptr;
    call_driver("cuEventCreate", &event, unsigned{CU_EVENT_DEFAULT});
    event_.reset(event, reinterpret_cast<CUresult (*)(CUevent)>(driver::symbol("cuEventDestroy_v2")));
  }

  void record(Stream stream, CUevent_record_flags flags = CU_EVENT_RECORD_DEFAULT) const {
    call_driver("cuEventRecordWithFlags", event_.get(), stream, static_cast<unsigned>(flags));
  }
  double us_since(const Event& start) const {
    float milliseconds = 0;
    call_driver("cuEventElapsedTime", &milliseconds, start.event_.get(), event_.get());
    return 1e3 * milliseconds;
  }

 private:
  std::shared_ptr<CUevent_st> event_;
};

/// What the two methods that read events share.
class EventPairSampler : public Sampler {
 public:
  EventPairSampler(Rig& rig, std::span<Subject> subjects, int pairs)
      : rig_(&rig), pairs_(pairs), subjects_(subjects) {}

  void take(std::size_t workload) final {
    Subject& subject = subjects_[workload];
    enqueue(subject);
    rig_->read_clock(subject.stream());
    wait_for_gpu();
    double total_us = 0;
    for (const auto& [start, end] : pairs_) total_us += end.us_since(start);
    samples_.push_back({.us = total_us / static_cast<double>(pairs_.size())});
  }

  Batch collect() final {
    const std::vector<Reading> readings = rig_->take_readings();
    for (std::size_t index = 0; index < samples_.size(); ++index) {
      samples_[index].clock_mhz = readings[index].clock_mhz();
    }
    return {.samples = std::exchange(samples_, {})};
  }

 protected:
  virtual void enqueue(Subject& subject) = 0;

  Rig* rig_;
  std::vector<std::pair<Event, Event>> pairs_;

 private:
  std::span<Subject> subjects_;
  std::vector<Sample> samples_;
};

class EventSampler final : public EventPairSampler {
 public:
  EventSampler(Rig& rig, std::span<Subject> subjects) : EventPairSampler(rig, subjects, 1) {}

 private:
  void enqueue(Subject& subject) override {
    subject.set_up(subject.stream());
    subject.call_behind_hold([&] { pairs_[0].first.record(subject.stream()); },
                             [&] { pairs_[0].second.record(subject.stream()); });
  }
};

/// Each call in the graph has its own eviction and events, so that none finds its predecessor's data in L2.
class GraphSampler final : public EventPairSampler {
 public:
  using EventPairSampler::EventPairSampler;

 private:
  void enqueue(Subject& subject) override {
    const auto capture = [&, stream = rig_->stream()] {
      for (const auto& [start, end] : pairs_) {
        subject.set_up(stream);
        start.record(stream, CU_EVENT_RECORD_EXTERNAL);
        subject.call(stream);
        end.record(stream, CU_EVENT_RECORD_EXTERNAL);
      }
    };
    graphs_.try_emplace(&subject, rig_->stream(), capture).first->second.launch(subject.stream());
  }

  std::map<const Subject*, Graph> graphs_;
};

}  // namespace

std::unique_ptr<Sampler> make_event_sampler(Rig& rig, std::span<Subject> subjects) {
  return std::make_unique<EventSampler>(rig, subjects);
}

std::unique_ptr<Sampler> make_graph_sampler(Rig& rig, std::span<Subject> subjects, int calls_per_graph) {
  return std::make_unique<GraphSampler>(rig, subjects, calls_per_graph);
}

}  // namespace cukiln::timing
