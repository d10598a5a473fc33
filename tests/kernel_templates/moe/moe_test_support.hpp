// What the tests of this family share.
#pragma once

#include <algorithm>
#include <cmath>
#include <cukiln/ops/moe.hpp>
#include <numeric>
#include <set>

#include <cukiln/testing/operations.hpp>

namespace cukiln::test {

using detail::concat;
using Ids = std::vector<std::int64_t>;

/// Writes a tensor's elements in row-major order, starting again where the values end.
inline void set_values(const HostCase& inputs, std::string_view tensor, const std::vector<double>& values) {
  std::size_t next = 0;
  host::Random::fill(inputs.view(tensor), [&] { return values[next++ % values.size()]; });
}

/// Draws a tensor's elements from a few values.
inline void draw_from(const HostCase& inputs, std::string_view tensor, const std::vector<double>& values) {
  host::Random random(1);
  host::Random::fill(inputs.view(tensor), [&] { return values[random.integer(0, std::ssize(values))]; });
}

/// The elements of a packed integer tensor.
inline Ids ids_of(const HostCase& results, std::string_view tensor) {
  const TensorView& view = results.view(tensor);
  Ids ids;
  for (std::int64_t i = 0; i < view.numel(); ++i) {
    ids.push_back(
        std::llround(host::decode(view.dtype, static_cast<char*>(view.data) + i * size_of(view.dtype))));
  }
  return ids;
}

inline std::int64_t status_of(const HostCase& results) { return ids_of(results, "status").front(); }

inline const TensorView& view_of(DeviceCase& device, std::string_view tensor) {
  return device.call().list(device.call().operation().tensor(tensor).index)[0];
}

inline moe::FusedMaps maps_of(DeviceCase& device) {
  return {view_of(device, "pos_to_expert"),        view_of(device, "pos_to_token"),
          view_of(device, "pos_to_token_topk"),    view_of(device, "token_topk_to_pos"),
          view_of(device, "expert_start"),         view_of(device, "expert_end"),
          view_of(device, "num_tokens_per_expert")};
}

/// Copies tensors to those of the same names in another case.
inline void pass_on(const HostCase& from, const HostCase& to,
                    std::initializer_list<std::string_view> tensors) {
  for (const std::string_view tensor : tensors) host::copy(from.view(tensor), to.view(tensor));
}

/// Whether each row of `columns` ids holds distinct ones below `limit`.
inline ::testing::AssertionResult rows_are_distinct(const Ids& ids, std::int64_t columns,
                                                    std::int64_t limit) {
  for (auto row = ids.begin(); row != ids.end(); row += columns) {
    const std::set<std::int64_t> distinct(row, row + columns);
    if (std::ssize(distinct) != columns || *distinct.begin() < 0 || *distinct.rbegin() >= limit) {
      return ::testing::AssertionFailure() << "row " << (row - ids.begin()) / columns << " is "
                                           << ::testing::PrintToString(Ids(row, row + columns));
    }
  }
  return ::testing::AssertionSuccess();
}

inline const std::vector<double> kAwkwardScores = {NAN, INFINITY, -INFINITY, -INFINITY, 0.0, -0.0, 1, -1};

}  // namespace cukiln::test
