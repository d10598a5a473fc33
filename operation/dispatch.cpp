#include <algorithm>
#include <array>
#include <bit>
#include <cukiln/operation/dispatch.hpp>
#include <cukiln/operation/tuned.hpp>
#include <cukiln/ops.hpp>
#include <mutex>
#include <optional>
#include "support/futures.hpp"

namespace cukiln::kit {
namespace {

/// The plans for one set of fixed values on one GPU.
struct PlanChoice {
  PlanChoice(Runtime& runtime, const Operation& operation, const Values& values, const DeviceInfo& device)
      : untuned(make_plan(
            runtime, operation, values,
            runtime.target_for(device,
                               [&](Target target) {
                                 return make_plan(runtime, operation, values, target)->specializations();
                               }))),
        tuned(tuned_plans(runtime, *untuned)) {
    // Tuning goes by the size of the batch, and a tunable may change the order of a sum.
    std::erase_if(tuned, [&](const TunedPlan& one) {
      return one.record->gpu != device.name || untuned->is_batch_invariant();
    });
  }

  std::int64_t class_of(const Values& values) const {
    return count_class(tuning_count(untuned->operation(), values));
  }

  const Plan& for_call(const Values& values) const {
    const std::int64_t max_count = tuned.empty() ? 0 : class_of(values);
    for (const TunedPlan& one : tuned) {
      if (one.record->max_count == max_count) return *one.plan;
    }
    return *untuned;
  }

  std::unique_ptr<Plan> untuned;
  std::vector<TunedPlan> tuned;
};

std::atomic<std::uint64_t> tables_made{0};

/// One runtime's plans. Entries are only ever added, so a look-up takes no lock.
class PlanTable {
 public:
  static PlanTable& of(Runtime& runtime) {
    static constexpr char kTag = 0;
    return *static_cast<PlanTable*>(runtime.attachment(
        &kTag, [](Runtime&) -> std::shared_ptr<void> { return std::make_shared<PlanTable>(); }));
  }

  const PlanChoice& find_or_make(Runtime& runtime, const Operation& operation, const Values& values,
                                 const DeviceInfo& device) {
    const Values::Mask fixed = values.present() & operation.fixed_mask();
    auto hash = reinterpret_cast<std::uintptr_t>(&operation) + device.index;
    for (const int index : operation.fixed_fields())
      hash += std::rotl<std::uint64_t>(values.bits(index), 5 * index);
    std::atomic<const Entry*>& bucket = buckets_[hash * 0x9E3779B97F4A7C15 >> (64 - kBucketBits)];
    const auto find = [&]() -> const PlanChoice* {
      for (const Entry* entry = bucket.load(std::memory_order_acquire); entry != nullptr;
           entry = entry->next) {
        if (entry->matches(operation, values, fixed, device.index)) return &entry->plans;
      }
      return nullptr;
    };
    if (const PlanChoice* plans = find()) return *plans;

    const std::lock_guard lock(mutex);
    if (const PlanChoice* plans = find()) return *plans;
    entries_.push_back(std::make_unique<Entry>(
        Entry{{runtime, operation, values, device}, values, fixed, device.index, bucket.load()}));
    bucket.store(entries_.back().get(), std::memory_order_release);
    return entries_.back()->plans;
  }

  int sm_count(Stream stream, const DeviceInfo& device) const {
    const int budget = sm_budget.load(std::memory_order_relaxed);
    const int available = sm_count_of(stream, device);
    return budget == 0 ? available : std::min(budget, available);
  }

  /// Unlike its address, never used again.
  const std::uint64_t number = ++tables_made;
  std::atomic<int> sm_budget{0};
  std::atomic<bool> allows_pdl{true};
  /// Guards the making of plans and the first store of a variant's kernel; never held while compiling.
  std::mutex mutex;

 private:
  static constexpr int kBucketBits = 10;

  struct Entry {
    PlanChoice plans;
    Values asked;
    Values::Mask fixed;
    int device;
    const Entry* next;

    bool matches(const Operation& operation, const Values& values, const Values::Mask& given,
                 int index) const {
      if (&plans.untuned->operation() != &operation || device != index || fixed != given) return false;
      return std::ranges::all_of(operation.fixed_fields(),
                                 [&](int field) { return asked.bits(field) == values.bits(field); });
    }
  };

  std::array<std::atomic<const Entry*>, 1 << kBucketBits> buckets_{};
  std::vector<std::unique_ptr<Entry>> entries_;
};

bool is_loaded(const Launches::Launch& launch) {
  return launch.variant->loaded.load(std::memory_order_acquire);
}

/// Compiles the missing kernels side by side, then loads them, so that a failure comes before any launch.
void load_missing(Runtime& runtime, Stream stream, Target target, const Launches& launches, void (*poll)()) {
  if (poll != nullptr || std::count_if(launches.begin(), launches.end(), std::not_fn(is_loaded)) > 1) {
    std::vector<std::shared_future<BinaryPtr>> pending;
    for (const Launches::Launch& launch : launches) {
      if (!is_loaded(launch))
        pending.push_back(runtime.compile_async(launch.variant->specialization, target));
    }
    for (const auto& binary : pending) {
      while (poll != nullptr && binary.wait_for(std::chrono::milliseconds(20)) != std::future_status::ready) {
        poll();
      }
      detail::value_of(binary);
    }
  }
  for (const Launches::Launch& launch : launches) {
    if (is_loaded(launch)) continue;
    Kernel kernel = runtime.kernel(launch.variant->specialization, stream, target);
    const std::lock_guard lock(PlanTable::of(runtime).mutex);
    if (is_loaded(launch)) continue;
    launch.variant->kernel = std::move(kernel);
    launch.variant->loaded.store(true, std::memory_order_release);
  }
}

std::size_t dry_workspace_bytes(const Plan& plan, const Call& call, int sm_count) {
  Launches launches(plan, sm_count, {}, true);
  plan.operation().bind(call, launches);
  return launches.workspace_bytes();
}

}  // namespace

int device_named_by(const Call& call) {
  for (const TensorInfo* info : call.operation().tensors()) {
    for (const TensorView& view : call.list(info->index)) {
      if (view.device >= 0) return view.device;
    }
  }
  return -1;
}

std::unique_ptr<Plan> complete_without_gpu(Call& call) {
  call.operation().complete(call);
  return std::make_unique<Plan>(call.operation(), call.values, call.operation().any_target(), false);
}

std::unique_ptr<Plan> make_plan(Runtime& runtime, const Operation& operation, const Values& values,
                                Target target) {
  auto plan = std::make_unique<Plan>(operation, values, target, runtime.options().portable.value_or(false));
  if (runtime.options().batch_invariant.value_or(false)) plan->make_batch_invariant();
  return plan;
}

PreparedCall::PreparedCall(Runtime& runtime, Stream stream, Call& call, bool passes_all_results)
    : runtime_(&runtime),
      stream_(stream),
      call_(&call),
      device_(device_named_by(call)),
      device_is_named_(device_ >= 0) {
  call.operation().complete(call, passes_all_results);
  if (device_is_named_) {
    require(device_ < std::ssize(devices()), call.operation().name(), ": the tensors name GPU ", device_,
            "; the driver sees ", devices().size());
  }
  const DeviceInfo& device = device_is_named_ ? devices()[device_] : device_of(stream);
  device_ = device.index;
  PlanTable& table = PlanTable::of(runtime);
  table_number_ = table.number;
  plan_ = &table.find_or_make(runtime, call.operation(), call.values, device).for_call(call.values);
}

int PreparedCall::sm_count() const { return PlanTable::of(*runtime_).sm_count(stream_, devices()[device_]); }

FaultSink PreparedCall::fault_sink() const {
  return detail::fault_sink(*runtime_, stream_, call_->operation().name());
}

std::size_t PreparedCall::workspace_bytes() const {
  const ShapeOnlyCall shapes(call_->operation(), call_->values);
  return dry_workspace_bytes(*plan_, shapes.call, sm_count());
}

void PreparedCall::run(WorkspaceSource source, void (*poll)()) const {
  const Operation& operation = call_->operation();
  const int named = plan_->check_tensors(*call_);
  require(named < 0 || named == device_, operation.name(), ": the outputs are on GPU ", named,
          "; expected GPU ", device_);
  launch(source, poll);
}

bool PreparedCall::holds_for(Runtime& runtime, Stream stream) const {
  return &runtime == runtime_ && PlanTable::of(runtime).number == table_number_ &&
         (device_is_named_ || device_of(stream).index == device_);
}

void PreparedCall::rerun(Stream stream, bool lies_apart) {
  stream_ = stream;
  launch({}, nullptr, lies_apart);
}

void PreparedCall::launch(WorkspaceSource source, void (*poll)(), bool lies_apart) const {
  const Operation& operation = call_->operation();
  std::optional<DeviceScope> scope;
  if (device_is_named_ && devices().size() > 1) {
    scope.emplace(device_);
    require(device_of(stream_).index == device_, operation.name(),
            ": the stream is of another GPU; expected GPU ", device_, ", which holds the tensors");
  }

  const Workspace workspace = call_->workspace;
  Launches launches(*plan_, *this, workspace);
  operation.bind(*call_, launches);
  if (const std::size_t needed = launches.workspace_bytes(); needed != 0) {
    if (needed > workspace.bytes && source.allocate != nullptr) {
      call_->workspace = {source.allocate(source.context, needed), needed};
      return launch({}, poll);
    }
    require(needed <= workspace.bytes, operation.name(), ": the workspace has ", workspace.bytes,
            " bytes; expected at least ", needed);
    require(workspace.data != nullptr && reinterpret_cast<std::uintptr_t>(workspace.data) % 256 == 0,
            operation.name(), ": the workspace's address is null or not on 256 bytes");
  }
  if (!lies_apart) operation.check_overlap(*call_, {workspace.data, launches.workspace_bytes()});
  detail::raise_faults(*runtime_, stream_);
  if (!std::all_of(launches.begin(), launches.end(), is_loaded)) {
    load_missing(*runtime_, stream_, plan_->target(), launches, poll);
  }
  for (const Launches::Launch& launch : launches) {
    LaunchConfig config = launch.config;
    config.stream = stream_;
    config.pdl = config.pdl && PlanTable::of(*runtime_).allows_pdl.load(std::memory_order_relaxed);
    launch.variant->kernel.launch_raw(config, launch.arguments, launch.sizes, launch.count);
  }
}

std::size_t workspace_bytes(Runtime& runtime, Stream stream, const Operation& operation,
                            const Values& values) {
  for (const FieldInfo* info : operation.fields()) {
    if (values.has(info->index)) operation.check_field(*info, values);
  }
  const DeviceInfo& device = device_of(stream);
  PlanTable& table = PlanTable::of(runtime);
  const PlanChoice& plans = table.find_or_make(runtime, operation, values, device);
  const ShapeOnlyCall shapes(operation, values);
  std::size_t bytes = dry_workspace_bytes(*plans.untuned, shapes.call, table.sm_count(stream, device));
  // A workspace is often sized for the most tokens and then used for fewer, which may be tuned otherwise.
  for (const TunedPlan& one : plans.tuned) {
    if (one.record->max_count > plans.class_of(values)) continue;
    bytes = std::max(bytes, dry_workspace_bytes(*one.plan, shapes.call, table.sm_count(stream, device)));
  }
  return bytes;
}

ShapeOnlyCall::ShapeOnlyCall(const Operation& operation, const Values& values)
    : call(operation), views(operation.tensors().size()) {
  call.values = values;
  for (const TensorInfo* tensor : operation.tensors()) {
    const TensorLayout layout = layout_of(*tensor, values);
    views[tensor->index].assign(layout.count, layout.view);
    call.set_list(tensor->index, {views[tensor->index].data(), layout.count});
  }
}

}  // namespace cukiln::kit

namespace cukiln::ops {

void set_sm_budget(Runtime& runtime, int sm_count) {
  detail::require(sm_count >= 0, "the SM budget is ", sm_count, "; expected a positive count, or 0 for all");
  kit::PlanTable::of(runtime).sm_budget = sm_count;
}

void allow_dependent_launch(Runtime& runtime, bool is_allowed) {
  kit::PlanTable::of(runtime).allows_pdl = is_allowed;
}

bool allows_dependent_launch(Runtime& runtime) { return kit::PlanTable::of(runtime).allows_pdl; }

int sm_budget(Runtime& runtime, Stream stream) {
  return kit::PlanTable::of(runtime).sm_count(stream, device_of(stream));
}

}  // namespace cukiln::ops
