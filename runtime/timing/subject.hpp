// Workloads made ready for timing.
#pragma once

#include <map>

#include "runtime/timing/rig.hpp"

namespace cukiln::timing {

/// Copies of the memory that workloads update in place. A range that several share is kept once.
class SavedState {
 public:
  SavedState(const std::vector<Workload>& workloads, Stream stream);
  void restore(Stream stream) const;

 private:
  std::map<void*, DeviceBuffer> copies_;
};

class Subject {
 public:
  /// Makes one untimed call, so that whatever the workload loads or allocates is there before a capture.
  Subject(const Workload& workload, const SavedState& state, Rig& rig, const TimerOptions& options);

  Stream stream() const { return stream_; }
  /// Later calls replay a graph.
  void capture();

  /// Enqueues what precedes each call: the state's restoration, the workload's reset and the L2's eviction.
  void set_up(Stream stream) const;
  void call(Stream stream) const;
  /// Enqueues `before`, the call and `after` behind a kernel that outlasts the host's work on them, so that
  /// the GPU finds them all waiting. Unlike a gate that the host opens, this cannot hang a call that waits.
  void call_behind_hold(const std::function<void()>& before = {}, const std::function<void()>& after = {});

 private:
  const Workload* workload_;
  const SavedState* state_;
  Rig* rig_;
  L2State l2_;
  Stream stream_;
  std::optional<Graph> graph_;
  std::chrono::nanoseconds enqueue_time_{0};
};

}  // namespace cukiln::timing
