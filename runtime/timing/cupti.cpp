#include "runtime/timing/cupti.hpp"

#include <atomic>
#include <cstdlib>
#include <cukiln/detail/text.hpp>
#include <cukiln/device.hpp>
#include <mutex>
#include <utility>

#include "runtime/compiler/cuda_folders.hpp"
#include "runtime/timing/cupti_records.hpp"
#include "support/files.hpp"
#include "support/shared_library.hpp"

namespace cukiln::timing {
namespace {

constexpr int kCuptiSuccess = 0;
constexpr int kCuptiNotCompatible = 14;
constexpr int kCuptiHasSubscriber = 39;
constexpr std::uint32_t kForcedFlush = 1;
constexpr RecordKind kTracedKinds[] = {RecordKind::kernel, RecordKind::copy, RecordKind::fill,
                                       RecordKind::peer_copy};

struct Cupti {
  using Callback = void (*)(void*, int, std::uint32_t, const void*);
  using Request = void (*)(std::uint8_t**, std::size_t*, std::size_t*);
  using Complete = void (*)(void*, std::uint32_t, std::uint8_t*, std::size_t, std::size_t);

  int (*result_text)(int, const char**);
  int (*subscribe)(void**, Callback, void*);
  int (*unsubscribe)(void*);
  int (*register_buffers)(Request, Complete);
  int (*enable)(RecordKind);
  int (*disable)(RecordKind);
  int (*flush)(std::uint32_t);
  int (*next_record)(std::uint8_t*, std::size_t, void**);
  int (*count_dropped)(void*, std::uint32_t, std::size_t*);
};

SharedLibrary open_cupti() {
  // A CUPTI that is newer than the driver by a major version does not start.
  std::vector<std::string> names{"libcupti.so.12"};
  if (driver_version() >= 13000) names.insert(names.begin(), "libcupti.so.13");
  std::vector<std::string> folders = cuda_library_folders("cuda_cupti");
  folders.emplace_back();
  // Two copies cannot both trace, so it matters that one which the process has, such as PyTorch's, comes
  // first.
  if (SharedLibrary library = SharedLibrary::find(names, folders)) return library;
  throw CuptiUnavailable(names.front() + " was not found; set CUDA_HOME or install nvidia-cuda-cupti");
}

const Cupti& cupti() {
  static const Cupti table = [] {
    SharedLibrary library = open_cupti();
    const auto find = [&](auto*& function, const char* name) {
      if (!library.bind(function, name)) throw CuptiUnavailable(detail::concat("CUPTI lacks ", name));
    };
    Cupti found{};
    find(found.result_text, "cuptiGetResultString");
    find(found.subscribe, "cuptiSubscribe");
    find(found.unsubscribe, "cuptiUnsubscribe");
    find(found.register_buffers, "cuptiActivityRegisterCallbacks");
    find(found.enable, "cuptiActivityEnable");
    find(found.disable, "cuptiActivityDisable");
    find(found.flush, "cuptiActivityFlushAll");
    find(found.next_record, "cuptiActivityGetNextRecord");
    find(found.count_dropped, "cuptiActivityGetNumDroppedRecords");
    return found;
  }();
  return table;
}

void check_cupti(int result) {
  if (result == kCuptiSuccess) return;
  if (result == kCuptiHasSubscriber || result == kCuptiNotCompatible) {
    throw CuptiUnavailable("another profiler holds CUPTI");
  }
  const char* text = "an unknown error";
  cupti().result_text(result, &text);
  throw CuptiUnavailable(detail::concat("CUPTI failed with ", text));
}

/// CUPTI's callbacks take no pointer of ours, and may run on its own thread while the process exits.
struct Inbox {
  std::atomic<bool> in_use{false};
  std::mutex mutex;
  Trace::Records records;
};

Inbox& inbox() {
  static auto* const instance = new Inbox;
  return *instance;
}

void lend_buffer(std::uint8_t** buffer, std::size_t* bytes, std::size_t* max_records) noexcept {
  *bytes = std::size_t{1} << 20;
  *buffer = static_cast<std::uint8_t*>(std::malloc(*bytes));
  *max_records = 0;
}

void read_buffer(void* context, std::uint32_t stream, std::uint8_t* buffer, std::size_t /*bytes*/,
                 std::size_t valid_bytes) noexcept {
  const std::lock_guard lock(inbox().mutex);
  for (void* record = nullptr; cupti().next_record(buffer, valid_bytes, &record) == kCuptiSuccess;) {
    if (auto activity = read_record(record)) inbox().records.activities.push_back(std::move(*activity));
  }
  std::size_t dropped = 0;
  cupti().count_dropped(context, stream, &dropped);
  inbox().records.dropped += dropped;
  std::free(buffer);
}

/// PyTorch's profiler stays subscribed once it has run, and sets CUPTI up afresh each time that it starts.
bool subscriber_may_be_pytorch() { return static_cast<bool>(SharedLibrary::if_loaded("libtorch_cpu.so")); }

}  // namespace

Trace::Trace() {
  cupti();
  if (inbox().in_use.exchange(true)) throw CuptiUnavailable("another Timer holds CUPTI");
  try {
    start();
  } catch (...) {
    stop();
    throw;
  }
}

Trace::~Trace() { stop(); }

void Trace::start() {
  void* subscriber = nullptr;
  const int subscribed = cupti().subscribe(
      &subscriber, [](void*, int, std::uint32_t, const void*) {}, nullptr);
  if (subscribed == kCuptiSuccess) {
    subscriber_ = subscriber;
  } else if (subscribed != kCuptiHasSubscriber || !subscriber_may_be_pytorch()) {
    check_cupti(subscribed);
  }
  // Not every profiler subscribes. The two kinds of kernel record exclude each other, so this fails, and
  // changes nothing, if one is tracing.
  check_cupti(cupti().enable(RecordKind::serialised_kernel));
  check_cupti(cupti().disable(RecordKind::serialised_kernel));

  check_cupti(cupti().register_buffers(lend_buffer, read_buffer));
  for (const RecordKind kind : kTracedKinds) {
    check_cupti(cupti().enable(kind));
    ++enabled_kinds_;
  }
}

void Trace::stop() {
  for (std::size_t index = 0; index < enabled_kinds_; ++index) cupti().disable(kTracedKinds[index]);
  if (enabled_kinds_ != 0) take();
  if (subscriber_ != nullptr) cupti().unsubscribe(subscriber_);
  inbox().in_use = false;
}

Trace::Records Trace::take() {
  cupti().flush(kForcedFlush);
  const std::lock_guard lock(inbox().mutex);
  return std::exchange(inbox().records, {});
}

}  // namespace cukiln::timing
