// Choosing and renumbering experts on the CPU, written from the definitions.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

namespace cukiln::moe {

/// All indices, by descending value and then ascending index. NaN counts as -inf.
inline std::vector<std::int64_t> topk_order(std::span<const float> values) {
  std::vector<std::int64_t> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](auto index) { return std::fmax(values[index], -INFINITY); });
  return order;
}

/// All groups, in the top-k order of the sum of their `summed` largest values.
inline std::vector<std::int64_t> group_order(std::span<const float> values, std::size_t groups,
                                             std::int64_t summed) {
  std::vector<float> scores(groups);
  for (std::size_t group = 0; group < groups; ++group) {
    const auto members = values.subspan(group * values.size() / groups, values.size() / groups);
    const std::vector<std::int64_t> order = topk_order(members);
    for (std::int64_t place = 0; place < summed; ++place) {
      scores[group] += std::fmax(members[order[place]], -INFINITY);
    }
  }
  return topk_order(scores);
}

inline std::int64_t local_id(std::int64_t id, std::int64_t rank_experts, std::int64_t tp_rank,
                             std::int64_t tp_ranks) {
  if (id < 0 || id / rank_experts % tp_ranks != tp_rank) return -1;
  return id / (rank_experts * tp_ranks) * rank_experts + id % rank_experts;
}

}  // namespace cukiln::moe
