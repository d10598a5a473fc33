#include <llvm/ADT/STLExtras.h>
#include <unistd.h>

#include <algorithm>
#include <cukiln/detail/text.hpp>
#include <cukiln/runtime.hpp>
#include "support/futures.hpp"

#include "runtime/options.hpp"
#include "runtime/runtime_state.hpp"
#include "support/process.hpp"

namespace cukiln {

Runtime::State::State(RuntimeOptions given)
    : options(with_defaults(std::move(given))),
      on_compile(*options.on_miss),
      resolver_(new Resolver(options)) {}

driver::FaultBoard& Runtime::State::faults() {
  if (driver::FaultBoard* board = fault_board.load(std::memory_order_acquire)) return *board;
  const std::lock_guard lock(attach_mutex);
  if (fault_board == nullptr) {
    fault_board_owner_ = ::getpid();
    fault_board =
        new driver::FaultBoard([this](const std::string& line) { log().write(LogLevel::error, line); });
  }
  return *fault_board;
}

driver::FaultBoard* Runtime::State::own_faults() const {
  driver::FaultBoard* board = fault_board;
  return board != nullptr && fault_board_owner_ == ::getpid() ? board : nullptr;
}

Runtime::State::~State() {
  delete own_faults();
  if (Resolver* last = resolver_.load(); last->owner() == ::getpid()) delete last;
}

Resolver& Runtime::State::resolver() {
  Resolver* current = resolver_.load();
  if (current->owner() == ::getpid()) return *current;
  // The parent's threads did not come along, so its locks may be held for good. It is abandoned as it is.
  auto fresh = std::make_unique<Resolver>(options);
  return resolver_.compare_exchange_strong(current, fresh.get()) ? *fresh.release() : *current;
}

Request Runtime::State::request(const Specialization& specialization, Target target) {
  if (!options.record->empty()) resolver().recorder().add(specialization, target);
  return {specialization, target, *options.debug};
}

Target Runtime::State::target_for(const DeviceInfo& device,
                                  const std::function<std::vector<Specialization>(Target)>& kernels_for) {
  Resolver& memory = resolver();
  Tiers& tiers = memory.tiers();
  const std::vector<Target> targets = Target::compatible_with(device.target.sm());
  const std::vector<Specialization> own = kernels_for(device.target);
  const auto first_with_all = [&](const auto& has) {
    return llvm::find_if(targets, [&](Target target) {
      try {
        return llvm::all_of(
            target == device.target ? own : kernels_for(target),
            [&](const Specialization& kernel) { return has(Request(kernel, target, *options.debug)); });
      } catch (const Error&) {
        // The kernels do not exist for that target, or not within this GPU's limits.
        return false;
      }
    });
  };
  const auto is_known = [&](const Specialization& kernel) {
    return memory.is_in_memory({kernel, device.target, *options.debug}, false);
  };
  if (llvm::all_of(own, is_known)) return device.target;
  auto found = first_with_all([&](const Request& wanted) {
    return memory.is_in_memory(wanted, true) || tiers.find_in_bundles(wanted);
  });
  // Otherwise what the cache happens to hold would choose the code, so it counts only where nothing may
  // compile.
  if (found == targets.end() && on_compile == OnMiss::fail)
    found = first_with_all(
        [&](const Request& wanted) { return memory.is_in_memory(wanted, false) || tiers.is_built(wanted); });
  if (found == targets.end())
    found = first_with_all([&](const Request& wanted) { return tiers.can_build(wanted); });
  return found != targets.end() ? *found : device.target;
}

Target Runtime::State::target_for(const DeviceInfo& device, const Specialization& specialization) {
  return target_for(device, [&](Target) { return std::vector{specialization}; });
}

Kernel Runtime::State::kernel(const Specialization& specialization, Stream stream, Target target) {
  const Request wanted = request(specialization, target);
  const BinaryPtr binary = resolver().get(wanted, on_compile);
  if (const OnMiss policy = on_load; policy != OnMiss::compile && !loader.is_loaded(*binary, stream)) {
    resolver().tiers().journal().report_miss(wanted, policy, "loading");
  }
  loader.claim_variables(binary);
  {
    const std::lock_guard lock(sources_mutex_);
    sources_.try_emplace(driver::kernel_key(*binary), specialization);
  }
  return load(binary, stream);
}

Kernel Runtime::State::load(const BinaryPtr& binary, Stream stream) {
  return loader.load(
      binary, stream, [weak = weak_from_this(), key = driver::kernel_key(*binary)](Stream other) {
        const std::shared_ptr<State> state = weak.lock();
        detail::require(state != nullptr,
                        "a kernel needs compiling for another GPU, but its Runtime is gone");
        std::unique_lock lock(state->sources_mutex_);
        const Specialization specialization = state->sources_.at(key);
        lock.unlock();
        return state->kernel(specialization, other, state->target_for(device_of(other), specialization));
      });
}

Runtime::Runtime(RuntimeOptions options) {
  prepare_process();
  state_ = std::make_shared<State>(std::move(options));
  for (const std::string& warning : take_unknown_variables()) state_->log().write(LogLevel::warn, warning);
}

// Attachments may use the runtime as they go, so they go first.
Runtime::~Runtime() { delete state_->attachments.exchange(nullptr); }

BinaryPtr Runtime::compile(const Specialization& specialization, Target target) {
  return state_->resolver().get(state_->request(specialization, target), state_->on_compile);
}

BinaryPtr Runtime::compile(const Specialization& specialization, Target target,
                           std::chrono::milliseconds timeout) {
  const std::shared_future<BinaryPtr> future = compile_async(specialization, target);
  constexpr std::chrono::milliseconds longest = std::chrono::hours(24 * 365);
  if (future.wait_for(std::min(timeout, longest)) != std::future_status::ready) {
    detail::fail(ErrorCode::timeout, specialization.instantiation(), " for ", target.name(),
                 " was not ready within ", timeout.count(), " ms; its compile goes on");
  }
  return detail::value_of(future);
}

std::shared_future<BinaryPtr> Runtime::compile_async(const Specialization& specialization, Target target) {
  return state_->resolver().get_async(state_->request(specialization, target), state_->on_compile);
}

Target Runtime::target_for(const DeviceInfo& device,
                           const std::function<std::vector<Specialization>(Target)>& kernels_for) {
  return state_->target_for(device, kernels_for);
}

Target Runtime::target_for(const DeviceInfo& device, const Specialization& specialization) {
  return state_->target_for(device, specialization);
}

Kernel Runtime::kernel(const Specialization& specialization, Stream stream) {
  return kernel(specialization, stream, target_for(device_of(stream), specialization));
}

Kernel Runtime::kernel(const Specialization& specialization, Stream stream, Target target) {
  return state_->kernel(specialization, stream, target);
}

Kernel Runtime::try_kernel(const Specialization& specialization, Stream stream) {
  const Target target = target_for(device_of(stream), specialization);
  const std::shared_future<BinaryPtr> future = compile_async(specialization, target);
  const bool ready = future.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  if (!ready || !state_->loader.is_loaded(*detail::value_of(future), stream)) return {};
  return kernel(specialization, stream, target);
}

std::vector<Fault> Runtime::take_faults() {
  const driver::FaultBoard* board = state_->fault_board;
  if (board == nullptr || !board->may_have_faults() || state_->own_faults() == nullptr) return {};
  return state_->faults().take_all();
}

FaultSink detail::fault_sink(Runtime& runtime, Stream stream, const char* operation) {
  return runtime.state().faults().words_for(stream, operation);
}

void detail::raise_faults(Runtime& runtime, Stream stream) {
  driver::FaultBoard* board = runtime.state().fault_board.load(std::memory_order_acquire);
  if (board == nullptr || !board->may_have_faults() || runtime.options().on_fault == OnFault::log) return;
  std::string message;
  for (const Fault& fault : board->take_of(stream)) message += fault.message + ". ";
  if (!message.empty())
    fail(ErrorCode::device_fault, message, "This call launched nothing, and can be made again");
}

void detail::log_uncollected_faults(Runtime& runtime) {
  if (driver::FaultBoard* board = runtime.state().own_faults()) board->log_uncollected({});
}

CompilerInfo Runtime::compiler_info() { return state_->resolver().tiers().compiler().info({}); }

bool Runtime::can_compile(Target target) {
  try {
    const std::vector<int> known = state_->resolver().tiers().compiler().info(target).architectures;
    return std::find(known.begin(), known.end(), target.sm()) != known.end() &&
           (target.sm() >= 90 || !target.is_specific());
  } catch (const Error& error) {
    if (error.code() != ErrorCode::nvrtc_missing) throw;
    return false;
  }
}

std::string Runtime::ptx(const Specialization& specialization, Target target) {
  const Request request(specialization, target, *options().debug);
  Tiers& tiers = state_->resolver().tiers();
  if (const OnMiss policy = state_->on_compile; policy != OnMiss::compile)
    tiers.journal().report_miss(request, policy, "compiling the PTX of");
  detail::require(!request.data().is_cubin && !request.data().flags.link_time_optimised, request.data().name,
                  " has no PTX, being a cubin or optimised at link time");
  return tiers.compiler().compile(request.needs_link() ? request.object(0) : request, true).ptx;
}

const RuntimeOptions& Runtime::options() const { return state_->options; }

Counters Runtime::counters() const {
  Counters totals;
  state_->resolver().add_counters(totals);
  totals.loads = state_->loader.loads();
  return totals;
}

void* Runtime::attachment(const void* tag, std::shared_ptr<void> (*make)(Runtime&)) {
  const auto find = [&]() -> State::Attachment* {
    State::Attachment* node = state_->attachments.load(std::memory_order_acquire);
    while (node != nullptr && node->tag != tag) node = node->next.get();
    return node;
  };
  if (const State::Attachment* known = find()) return known->value.get();
  const std::lock_guard lock(state_->attach_mutex);
  if (const State::Attachment* known = find()) return known->value.get();
  auto* added = new State::Attachment{tag, make(*this)};
  added->next.reset(state_->attachments.load());
  state_->attachments.store(added, std::memory_order_release);
  return added->value.get();
}

}  // namespace cukiln
