#include "tools/bench/inputs.hpp"

#include <unistd.h>

#include <algorithm>
#include <limits>
#include <thread>

#include "support/text.hpp"

namespace cukiln::bench {
namespace {

using kit::TensorInfo;
using kit::TensorRole;

constexpr unsigned kMaxCasesAhead = 8;
/// The share of the host's memory that cases may take before their turn.
constexpr double kMemoryShareAhead = 1.0 / 16;

double host_memory_bytes() {
  return static_cast<double>(::sysconf(_SC_PHYS_PAGES)) * static_cast<double>(::sysconf(_SC_PAGESIZE));
}

void require_room(double bytes, double room, const std::string& place) {
  if (bytes <= room) return;
  const auto text = [](double size) { return format_size(static_cast<std::uint64_t>(std::min(size, 1e18))); };
  detail::fail(ErrorCode::out_of_memory, "the case needs ", text(bytes), "; ", place, " has ", text(room));
}

bool needs_host_tensors(const Case& of) {
  return of.options.refcheck || std::ranges::count(of.contenders, kCpuReference, &Contender::backend) != 0;
}

/// Inputs, reference and downloaded results, where there is a check.
double host_bytes(const Case& of) { return footprint_bytes(of) * (of.options.refcheck ? 3 : 1); }

std::unique_ptr<Inputs> make_inputs(Runtime& runtime, const DeviceInfo& device, const Case& of) {
  if (!of.error.empty()) throw Error(ErrorCode::invalid_argument, of.error);
  kit::make_plan(runtime, *of.operation, of.values, device.target);
  require_room(footprint_bytes(of), static_cast<double>(device.memory_bytes), device.name);
  require_room(host_bytes(of), host_memory_bytes(), "the host");
  for (const Contender& contender : of.contenders) {
    try {
      for (const Specialization& kernel : kernels_of(runtime, of, contender, device)) {
        runtime.compile_async(kernel, device.target);
      }
    } catch (const Error&) {
      continue;  // Its own row will say why.
    }
  }

  auto inputs = std::make_unique<Inputs>();
  const testing::HostCase& host = inputs->host.emplace(*of.operation, of.values, of.options.seed);
  inputs->periods = periods_of(host.call());
  if (of.options.refcheck && reference_backend(of) == nullptr) {
    of.operation->reference(inputs->expected.emplace(host).call());
  }
  if (!needs_host_tensors(of)) inputs->host.reset();
  return inputs;
}

/// Zero for a case that will be refused before it allocates.
double bytes_to_reserve(Runtime& runtime, const DeviceInfo& device, const Case& of) {
  if (!of.error.empty()) return 0;
  try {
    kit::make_plan(runtime, *of.operation, of.values, device.target);
    return footprint_bytes(of) > static_cast<double>(device.memory_bytes) ? 0 : host_bytes(of);
  } catch (const Error&) {
    return 0;
  }
}

}  // namespace

const Backend* reference_backend(const Case& of) {
  for (const Backend* backend : Backend::of(of.operation->name())) {
    if (backend->role == Backend::Role::reference) return backend;
  }
  return nullptr;
}

double footprint_bytes(const Case& of) {
  // No memory holds this many rows, and their strides would overflow.
  constexpr std::int64_t kHopelessCount = std::int64_t{1} << 36;
  const kit::FieldInfo* count = of.operation->leading_count();
  if (count != nullptr && of.values.bits(count->index) > kHopelessCount) {
    return std::numeric_limits<double>::infinity();
  }
  double total = 0;
  for (const TensorInfo* info : of.operation->tensors()) {
    const kit::TensorLayout layout = kit::layout_of(*info, of.values);
    auto bytes = static_cast<double>(size_of(layout.view.dtype)) * static_cast<double>(layout.count);
    for (int axis = 0; axis < layout.view.rank; ++axis) bytes *= static_cast<double>(layout.view.shape[axis]);
    total += info->role == TensorRole::inout ? 2 * bytes : bytes;
  }
  return total;
}

std::vector<Specialization> kernels_of(Runtime& runtime, const Case& of, const Contender& contender,
                                       const DeviceInfo& device) {
  if (!contender.is_shipped()) return {};
  const kit::Values values = of.values_for(contender);
  const auto plan = kit::make_plan(runtime, *of.operation, values, device.target);
  kit::Launches launches(*plan, device.sm_count, {}, true);
  of.operation->bind(kit::ShapeOnlyCall(*of.operation, values).call, launches);
  std::vector<Specialization> kernels;
  for (const kit::Launches::Launch& launch : launches) kernels.push_back(launch.variant->specialization);
  return kernels;
}

InputQueue::InputQueue(Runtime& runtime, const DeviceInfo& device, std::span<const Case> cases)
    : runtime_(&runtime), device_(&device), waiting_(cases) {
  work_ahead();
}

std::unique_ptr<Inputs> InputQueue::next() {
  work_ahead();
  std::future<std::unique_ptr<Inputs>> inputs = std::move(pending_.front().inputs);
  inputs.wait();
  pending_.pop_front();
  work_ahead();
  return inputs.get();
}

void InputQueue::work_ahead() {
  const std::size_t most = std::clamp(std::thread::hardware_concurrency() / 2, 1U, kMaxCasesAhead);
  while (!waiting_.empty() && pending_.size() < most) {
    const Case& next_case = waiting_.front();
    const double bytes = bytes_to_reserve(*runtime_, *device_, next_case);
    double reserved = bytes;
    for (const Pending& pending : pending_) reserved += pending.bytes;
    if (!pending_.empty() && reserved > kMemoryShareAhead * host_memory_bytes()) return;
    pending_.push_back({std::async(std::launch::async, make_inputs, std::ref(*runtime_), std::cref(*device_),
                                   std::cref(next_case)),
                        bytes});
    waiting_ = waiting_.subspan(1);
  }
}

}  // namespace cukiln::bench
