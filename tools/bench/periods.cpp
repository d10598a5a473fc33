#include "tools/bench/periods.hpp"

#include <cstring>

namespace cukiln::bench {
namespace {

std::vector<char> shortest_period(const TensorView& tensor) {
  const char* bytes = static_cast<const char*>(tensor.data);
  const std::size_t size = tensor.storage_bytes();
  const auto period = static_cast<std::size_t>(host::Random::kPeriod * size_of(tensor.dtype));
  const bool repeats = size > period && std::memcmp(bytes, bytes + period, size - period) == 0;
  return {bytes, bytes + (repeats ? period : size)};
}

}  // namespace

Periods periods_of(const kit::Call& host) {
  Periods periods{.cost = host.operation().cost(host)};
  for (const kit::TensorInfo* info : host.operation().tensors()) {
    auto& items = periods.bytes.emplace_back();
    if (info->role == kit::TensorRole::output) continue;
    for (const TensorView& view : host.list(info->index)) items.push_back(shortest_period(view));
  }
  return periods;
}

}  // namespace cukiln::bench
