#include "tools/bench/periods.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <cukiln/operation/dispatch.hpp>
#include <cukiln/detail/fill_diversion.hpp>
#include <deque>
#include <map>

namespace cukiln::bench {
namespace {

using kit::TensorInfo;
using kit::TensorRole;

std::vector<char> shortest_period(const TensorView& tensor) {
  const char* bytes = static_cast<const char*>(tensor.data);
  const std::size_t size = tensor.storage_bytes();
  const auto period = static_cast<std::size_t>(host::Random::kPeriod * size_of(tensor.dtype));
  const bool repeats = size > period && std::memcmp(bytes, bytes + period, size - period) == 0;
  return {bytes, bytes + (repeats ? period : size)};
}

template <class PeriodOf>
Periods collect_periods(const kit::Call& host, PeriodOf period_of) {
  Periods periods{.cost = host.operation().cost(host)};
  for (const TensorInfo* info : host.operation().tensors()) {
    auto& items = periods.bytes.emplace_back();
    if (info->role == TensorRole::output) continue;
    for (const TensorView& view : host.list(info->index)) items.push_back(period_of(view));
  }
  return periods;
}

/// Zeros that take no memory until they are touched, and that can tell whether they were.
class LazyMemory {
 public:
  explicit LazyMemory(std::size_t bytes)
      : bytes_(bytes),
        mapping_(::mmap(nullptr, bytes + 2 * kMargin, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)) {
    if (mapping_ == MAP_FAILED) throw std::bad_alloc();
    if (bytes > kMargin) ::madvise(mapping_, bytes + 2 * kMargin, MADV_HUGEPAGE);
  }
  LazyMemory(const LazyMemory&) = delete;
  LazyMemory& operator=(const LazyMemory&) = delete;
  ~LazyMemory() { ::munmap(mapping_, bytes_ + 2 * kMargin); }

  void* data() const { return static_cast<char*>(mapping_) + kMargin; }
  std::size_t size() const { return bytes_; }

  /// By a read or a write. Where the system cannot tell, yes.
  bool was_touched() const {
    std::vector<unsigned char> pages(bytes_ / ::sysconf(_SC_PAGESIZE) + 1);
    return ::mincore(data(), bytes_, pages.data()) != 0 ||
           std::ranges::any_of(pages, [](unsigned char page) { return (page & 1) != 0; });
  }

 private:
  /// A huge page, so that none is shared with a neighbour.
  static constexpr std::size_t kMargin = std::size_t{2} << 20;

  std::size_t bytes_;
  void* mapping_;
};

/// Takes the fills that cover the whole of a large input of floats. Indices are always written, since
/// generators and costs read them.
class LargeFills final : public detail::FillDiversion {
 public:
  static bool is_large(const TensorView& view) {
    return is_floating(view.dtype) && view.numel() > host::Random::kPeriod;
  }

  void watch(const LazyMemory& memory) { watched_[memory.data()] = {&memory, {}}; }

  bool take(const TensorView& view, const std::vector<char>& period) override {
    const auto found = watched_.find(view.data);
    const auto bytes = static_cast<std::size_t>(view.numel() * size_of(view.dtype));
    if (found == watched_.end() || bytes != found->second.memory->size() || bytes != view.storage_bytes())
      return false;
    found->second.period = period;
    return true;
  }

  std::vector<char> period_of(const TensorView& view) const {
    const auto found = watched_.find(view.data);
    return found != watched_.end() && !found->second.period.empty() ? found->second.period
                                                                    : shortest_period(view);
  }

  bool any_was_missed() const {
    return std::ranges::any_of(watched_, [](const auto& one) {
      return !one.second.period.empty() && one.second.memory->was_touched();
    });
  }

 private:
  struct Watched {
    const LazyMemory* memory;
    std::vector<char> period;
  };

  std::map<const void*, Watched> watched_;
};

}  // namespace

Periods periods_of(const kit::Call& host) { return collect_periods(host, shortest_period); }

std::optional<Periods> generate_periods(const kit::Operation& operation, const kit::Values& values,
                                        std::uint64_t seed) {
  kit::ShapeOnlyCall shapes(operation, values);
  std::deque<LazyMemory> memories;
  LargeFills fills;
  for (const TensorInfo* info : operation.tensors()) {
    for (TensorView& view : shapes.views[info->index]) {
      const LazyMemory& memory = memories.emplace_back(view.storage_bytes());
      view = view.at(memory.data());
      if (info->role == TensorRole::output) continue;
      // The rest start as a HostTensor does.
      LargeFills::is_large(view) ? fills.watch(memory)
                                 : static_cast<void>(std::memset(memory.data(), 0xFF, memory.size()));
    }
  }
  host::Random random(seed);
  operation.generate(shapes.call, random);
  Periods periods =
      collect_periods(shapes.call, [&](const TensorView& view) { return fills.period_of(view); });
  return fills.any_was_missed() ? std::nullopt : std::optional(std::move(periods));
}

}  // namespace cukiln::bench
