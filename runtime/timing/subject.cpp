#include "runtime/timing/subject.hpp"

#include <algorithm>

namespace cukiln::timing {

SavedState::SavedState(const std::vector<Workload>& workloads, Stream stream) {
  for (const Workload& workload : workloads) {
    for (const DeviceRange& range : workload.state) {
      DeviceBuffer& copy = copies_[range.data];
      if (copy.size() < range.bytes) copy = DeviceBuffer(range.bytes);
    }
  }
  wait_for_gpu();
  for (const auto& [address, copy] : copies_) copy_async(copy.data(), address, copy.size(), stream);
}

void SavedState::restore(Stream stream) const {
  for (const auto& [address, copy] : copies_) copy_async(address, copy.data(), copy.size(), stream);
}

Subject::Subject(const Workload& workload, const SavedState& state, Rig& rig, const TimerOptions& options)
    : workload_(&workload),
      state_(&state),
      rig_(&rig),
      l2_(options.l2),
      stream_(options.stream.value_or(rig.stream())) {
  set_up(stream_);
  wait_for_gpu();
  call(stream_);
  wait_for_gpu();
}

// The caller's stream may be the default one, which cannot be captured.
void Subject::capture() {
  graph_ = Graph(rig_->stream(), [this] { workload_->run(rig_->stream()); });
}

void Subject::set_up(Stream stream) const {
  state_->restore(stream);
  if (workload_->reset) workload_->reset(stream);
  rig_->evict_l2(l2_, stream);
}

void Subject::call(Stream stream) const { graph_ ? graph_->launch(stream) : workload_->run(stream); }

void Subject::call_behind_hold(const std::function<void()>& before, const std::function<void()>& after) {
  using namespace std::chrono_literals;
  rig_->hold(std::min<std::chrono::nanoseconds>(30us + 2 * enqueue_time_, 5ms), stream_);
  const auto start = std::chrono::steady_clock::now();
  if (before) before();
  call(stream_);
  if (after) after();
  enqueue_time_ = std::chrono::steady_clock::now() - start;
}

}  // namespace cukiln::timing
