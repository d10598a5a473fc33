// One runtime's faults in device memory: a record for each stream and each capture, which kernels write.
//
// A record's words are the first fault since it was last read, the number of the call whose fault was read
// last, and the address of the board's flag. A fault is its call's number, operation and cause. The flag
// follows it, so that a call with nothing to raise reads one word.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cukiln/faults.hpp>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <thread>

namespace cukiln::driver {

/// Thread-safe.
class FaultBoard {
 public:
  explicit FaultBoard(std::function<void(const std::string&)> log);
  FaultBoard(const FaultBoard&) = delete;
  FaultBoard& operator=(const FaultBoard&) = delete;
  ~FaultBoard();

  FaultSink words_for(Stream stream, const char* operation);

  bool may_have_faults() const {
    return std::atomic_ref(*flag_).load(std::memory_order_acquire) != 0 ||
           is_holding_.load(std::memory_order_acquire);
  }
  std::vector<Fault> take_all();
  /// Those of its calls, and of the graphs captured on it. None while it is being captured.
  std::vector<Fault> take_of(Stream stream);
  /// Logs, once, each fault that has waited this long. It can still be taken.
  void log_uncollected(std::chrono::milliseconds patience);

 private:
  /// A default stream is one for each context or thread.
  using StreamKey = std::pair<Stream, std::uintptr_t>;

  struct Record {
    StreamKey key;
    bool is_capture;
    std::uint64_t* words;
    const Record* next_in_bucket;
    mutable std::atomic<std::uint64_t> calls{0};
    /// The context that its words were last mapped for.
    mutable std::atomic<unsigned long long> context{0};
  };

  struct Held {
    const Record* record;
    Fault fault;
    std::chrono::steady_clock::time_point seen;
    bool is_logged = false;
  };

  static StreamKey key_of(Stream stream);
  const Record& record_of(const StreamKey& key, std::optional<std::uint64_t> capture);
  std::uint64_t number_of(const char* operation);
  void read_records();
  std::vector<Fault> take_if(const std::function<bool(const Record&)>& is_wanted);
  void watch(const std::stop_token& stop);

  const std::function<void(const std::string&)> log_;
  std::uint64_t* const flag_;
  std::atomic<bool> is_holding_{false};
  /// These two only grow, and are read with no lock.
  std::array<std::atomic<const Record*>, 256> streams_{};
  std::array<std::atomic<const char*>, 256> operations_{};

  std::mutex mutex_;
  std::deque<Record> records_;
  std::map<std::uint64_t, const Record*> captures_;
  std::vector<Held> held_;
  std::jthread watcher_;
};

}  // namespace cukiln::driver
