#include "runtime/driver/fault_board.hpp"

#include <pthread.h>

#include <algorithm>
#include <cukiln/detail/text.hpp>

#include "runtime/driver/context.hpp"
#include "runtime/driver/mapped_words.hpp"

namespace cukiln::driver {
namespace {

using namespace std::chrono_literals;

/// As in kernel_templates/device/faults.cuh.
enum Word { fault_word, last_read_word, flag_address_word };
constexpr int operation_shift = 8;
constexpr int call_shift = 16;

const char* consequence_of(FaultCause cause) {
  switch (cause) {
    case FaultCause::bad_index:
      return "an id or a position was out of range, and what it named was dropped";
    case FaultCause::over_capacity:
      return "an expert had more tokens than the buffer has rows for, and the rest were dropped";
    case FaultCause::bad_offsets:
      return "offsets or lengths decreased or overran their tensor, and were clamped";
    case FaultCause::bad_page:
      return "a page number lay past the cache, and its tokens were left out";
    case FaultCause::bad_slot:
      return "a state's slot or column was out of range, and that state was not read or not written";
    case FaultCause::bad_group:
      return "a row's group was out of range or did not start on 128 rows, and the row's result is wrong";
    case FaultCause::bad_size:
      return "a table's size was below 1";
    case FaultCause::rounded:
      return "values were rounded: their scales were too far apart, too small, or no powers of two";
    case FaultCause::workspace_shared:
      return "other work changed its workspace while it ran, and its results are wrong";
  }
  return "an unknown fault";
}

/// The capture's id. The legacy stream counts as captured while it cannot be used because another is.
std::optional<std::uint64_t> capture_of(Stream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t id = 0;
  const CUresult result = api().cuStreamGetCaptureInfo_v2(stream, &status, &id, nullptr, nullptr, nullptr);
  const bool is_captured =
      result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT || status != CU_STREAM_CAPTURE_STATUS_NONE;
  return is_captured ? std::optional(id) : std::nullopt;
}

/// 0 on a thread that has none.
unsigned long long current_context_id() {
  unsigned long long id = 0;
  return api().cuCtxGetId(nullptr, &id) == CUDA_SUCCESS ? id : 0;
}

}  // namespace

FaultBoard::FaultBoard(std::function<void(const std::string&)> log)
    : log_(std::move(log)), flag_(take_mapped_words()) {}

FaultBoard::~FaultBoard() {
  watcher_ = {};
  log_uncollected(0ms);
}

FaultBoard::StreamKey FaultBoard::key_of(Stream stream) {
  if (stream == CU_STREAM_PER_THREAD) return {stream, ::pthread_self()};
  if (stream != nullptr && stream != CU_STREAM_LEGACY) return {stream, 0};
  if (current_context_id() == 0) ensure_context();
  return {nullptr, current_context_id()};
}

const FaultBoard::Record& FaultBoard::record_of(const StreamKey& key, std::optional<std::uint64_t> capture) {
  std::atomic<const Record*>& bucket =
      streams_[(reinterpret_cast<std::uintptr_t>(key.first) + key.second) * 0x9E3779B97F4A7C15 >> 56];
  const auto of_stream = [&] {
    const Record* record = bucket.load(std::memory_order_acquire);
    while (record != nullptr && record->key != key) record = record->next_in_bucket;
    return record;
  };
  if (const Record* known = capture ? nullptr : of_stream()) return *known;

  const std::lock_guard lock(mutex_);
  if (const Record* known = capture ? captures_[*capture] : of_stream()) return *known;
  Record& added = records_.emplace_back();
  added.key = key;
  added.is_capture = capture.has_value();
  added.words = take_mapped_words();
  added.words[flag_address_word] = reinterpret_cast<std::uintptr_t>(flag_);
  added.next_in_bucket = bucket.load();
  if (capture) {
    captures_[*capture] = &added;
  } else {
    bucket.store(&added, std::memory_order_release);
  }
  if (!watcher_.joinable()) watcher_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
  return added;
}

std::uint64_t FaultBoard::number_of(const char* operation) {
  for (std::size_t number = 0; number < operations_.size(); ++number) {
    const char* known = operations_[number].load(std::memory_order_acquire);
    if (known == nullptr && operations_[number].compare_exchange_strong(known, operation)) return number;
    if (known == operation) return number;
  }
  detail::fail(ErrorCode::limit_exceeded, "at most ", operations_.size(), " operations can report faults");
}

FaultSink FaultBoard::words_for(Stream stream, const char* operation) {
  const StreamKey key = key_of(stream);
  const Record& record = record_of(key, capture_of(stream));
  // Another context means that the one which mapped the words may be gone.
  const unsigned long long context = 1 + (key.first == nullptr ? key.second : current_context_id());
  if (record.context.load(std::memory_order_relaxed) != context) {
    const StreamScope scope(stream);
    map_words();
    record.context.store(context, std::memory_order_relaxed);
  }
  const std::uint64_t call = record.calls.fetch_add(1, std::memory_order_relaxed) + 1;
  return {record.words, call << call_shift | number_of(operation) << operation_shift};
}

void FaultBoard::read_records() {
  if (std::atomic_ref(*flag_).load() == 0) return;
  is_holding_ = true;
  std::atomic_ref(*flag_).exchange(0);
  for (const Record& record : records_) {
    const std::uint64_t word = std::atomic_ref(record.words[fault_word]).exchange(0);
    if (word == 0) continue;
    // The kernel may still be running, and report again. Every replay has the same number, and counts anew.
    const std::uint64_t call = word >> call_shift;
    if (!record.is_capture && std::atomic_ref(record.words[last_read_word]).exchange(call) == call) continue;
    const char* operation = operations_[word >> operation_shift & 0xFF];
    const auto cause = static_cast<FaultCause>(word & 0xFF);
    const auto is_repeat = [&](const Held& held) {
      return held.record == &record && held.fault.operation == operation && held.fault.cause == cause;
    };
    if (std::ranges::any_of(held_, is_repeat)) continue;
    const std::string message = detail::concat(
        operation,
        record.is_capture ? ", in a replayed graph: " : ", in an earlier call: ", consequence_of(cause));
    held_.push_back({&record,
                     {operation, cause, record.key.first, record.is_capture, message},
                     std::chrono::steady_clock::now()});
  }
  is_holding_ = !held_.empty();
}

std::vector<Fault> FaultBoard::take_if(const std::function<bool(const Record&)>& is_wanted) {
  std::vector<Fault> taken;
  const std::lock_guard lock(mutex_);
  read_records();
  std::erase_if(held_, [&](const Held& held) {
    if (!is_wanted(*held.record)) return false;
    taken.push_back(held.fault);
    return true;
  });
  is_holding_ = !held_.empty();
  return taken;
}

std::vector<Fault> FaultBoard::take_all() {
  return take_if([](const Record&) { return true; });
}

std::vector<Fault> FaultBoard::take_of(Stream stream) {
  const StreamKey key = key_of(stream);
  if (capture_of(stream)) return {};
  return take_if([&](const Record& record) { return record.key == key; });
}

void FaultBoard::log_uncollected(std::chrono::milliseconds patience) {
  std::vector<std::string> lines;
  std::unique_lock lock(mutex_);
  read_records();
  for (Held& held : held_) {
    if (std::chrono::steady_clock::now() - held.seen >= patience && !std::exchange(held.is_logged, true))
      lines.push_back(held.fault.message);
  }
  lock.unlock();
  for (const std::string& line : lines) log_(line);
}

void FaultBoard::watch(const std::stop_token& stop) {
  std::mutex mutex;
  std::condition_variable_any stopped;
  std::unique_lock lock(mutex);
  while (!stopped.wait_for(lock, stop, 250ms, [&] { return stop.stop_requested(); })) {
    if (may_have_faults()) log_uncollected(1s);
  }
}

}  // namespace cukiln::driver
