// Runs described operations on a Runtime, which keeps their plans.
#pragma once

#include <cukiln/operation/registry.hpp>

namespace cukiln {
class Runtime;
}

namespace cukiln::kit {

/// Gives workspace to a call that brought too little.
struct WorkspaceSource {
  void* (*allocate)(void* context, std::size_t bytes) = nullptr;
  void* context = nullptr;
};

/// A call with its plan. Making one infers the sizes and checks the options; the outputs can be added after.
class CUKILN_API PreparedCall final : LaunchSite {
 public:
  /// Runs on the GPU that the tensors name, or else on the stream's.
  PreparedCall(Runtime& runtime, Stream stream, Call& call, bool passes_all_results = false);

  const Plan& plan() const { return *plan_; }
  int device() const { return device_; }
  std::size_t workspace_bytes() const;
  /// Checks the tensors, gets any kernel that is missing, and launches. Warm, it allocates nothing.
  /// While it waits for a compile it calls `poll` now and then, which may throw to give up.
  void run(WorkspaceSource source = {}, void (*poll)() = nullptr) const;
  /// Runs again without the checks of layouts, for a call in which only the workspace and addresses have
  /// changed since it ran, each address to one that is not null and as well aligned.
  /// With `lies_apart` the caller vouches that nothing overlaps.
  void rerun(Stream stream, bool lies_apart = false);
  /// Whether its plan is of this runtime, and for this stream's GPU. Its own runtime may be gone.
  bool holds_for(Runtime& runtime, Stream stream) const;

 private:
  int sm_count() const override;
  FaultSink fault_sink() const override;
  void launch(WorkspaceSource source, void (*poll)(), bool lies_apart = false) const;

  Runtime* runtime_;
  Stream stream_;
  Call* call_;
  const Plan* plan_;
  std::uint64_t table_number_;
  int device_;
  bool device_is_named_;
};

inline void run(Runtime& runtime, Stream stream, Call& call) { PreparedCall(runtime, stream, call).run(); }

/// The GPU of the first tensor that names one, or -1.
CUKILN_API int device_named_by(const Call& call);

/// Infers the sizes and checks the options, so that the call's layouts can be asked for.
CUKILN_API std::unique_ptr<Plan> complete_without_gpu(Call& call);

/// The plan that `runtime` would use on a target. Needs no GPU and is not kept.
CUKILN_API std::unique_ptr<Plan> make_plan(Runtime& runtime, const Operation& operation, const Values& values,
                                           Target target);

/// The workspace that a call with these values needs on the stream's GPU.
CUKILN_API std::size_t workspace_bytes(Runtime& runtime, Stream stream, const Operation& operation,
                                       const Values& values);

/// A call whose tensors have the operation's own layouts and no memory, for dry runs.
class CUKILN_API ShapeOnlyCall {
 public:
  ShapeOnlyCall(const Operation& operation, const Values& values);
  ShapeOnlyCall(const ShapeOnlyCall&) = delete;
  ShapeOnlyCall& operator=(const ShapeOnlyCall&) = delete;

  Call call;
  /// By tensor index: none if absent, several for a list.
  std::vector<std::vector<TensorView>> views;
};

}  // namespace cukiln::kit
