#include "model.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace engine {
namespace {

using cukiln::DType;
using cukiln::host::round_to;

/// Whole blocks, and a prime number of them, so that no two experts are alike.
constexpr std::int64_t kPeriod = kBlock * 8191;

std::vector<std::int64_t> best_first(const std::vector<float>& values) {
  std::vector<std::int64_t> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](auto index) { return values[index]; });
  return order;
}

/// Each chosen expert with its weight.
std::vector<std::pair<std::int64_t, float>> route(std::span<const float> logits,
                                                  const std::vector<float>& bias) {
  constexpr std::int64_t kGroupSize = kRoutedExperts / kGroups;
  const auto score = [&](std::int64_t expert) { return 1 / (1 + std::exp(-logits[expert])); };
  std::vector<float> ranking;
  std::vector<float> group_scores;
  for (std::int64_t group = 0; group < kGroups; ++group) {
    for (std::int64_t expert = group * kGroupSize; expert < (group + 1) * kGroupSize; ++expert) {
      ranking.push_back(score(expert) + bias[expert]);
    }
    std::vector<float> members(ranking.end() - kGroupSize, ranking.end());
    std::ranges::sort(members, std::greater());
    group_scores.push_back(members[0] + members[1]);
  }
  const std::vector<std::int64_t> groups = best_first(group_scores);
  for (std::int64_t place = kKeptGroups; place < kGroups; ++place) {
    std::fill_n(ranking.begin() + groups[place] * kGroupSize, kGroupSize, -INFINITY);
  }
  std::vector<std::int64_t> experts = best_first(ranking);
  experts.resize(kTopk);
  float sum = 0;
  for (const std::int64_t expert : experts) sum += score(expert);
  std::vector<std::pair<std::int64_t, float>> chosen = {{kRoutedExperts, 1}};
  for (const std::int64_t expert : experts) chosen.emplace_back(expert, score(expert) / sum * kRoutedScale);
  return chosen;
}

}  // namespace

Projection::Projection(std::int64_t rows, std::int64_t columns, cukiln::host::Random& random)
    : n(rows), k(columns), period_(kPeriod), scales_(kExperts * n / kBlock * k / kBlock) {
  for (float& value : period_) value = round_to(DType::e4m3, static_cast<float>(random.normal()));
  for (float& scale : scales_) scale = static_cast<float>(random.uniform(0.5, 1.5) / std::sqrt(k));
}

cukiln::DeviceBuffer Projection::upload_codes() const {
  std::vector<std::uint8_t> codes(kPeriod);
  for (std::int64_t i = 0; i < kPeriod; ++i) cukiln::host::encode(DType::e4m3, period_[i], &codes[i]);
  cukiln::DeviceBuffer buffer(kExperts * n * k);
  buffer.upload(codes.data(), codes.size());
  auto* const bytes = static_cast<char*>(buffer.data());
  for (std::size_t filled = kPeriod; filled < buffer.size(); filled *= 2) {
    cukiln::copy_async(bytes + filled, bytes, std::min(filled, buffer.size() - filled), nullptr);
  }
  cukiln::synchronize(nullptr);
  return buffer;
}

std::vector<float> Projection::apply(std::int64_t expert, std::vector<float> input) const {
  for (std::int64_t first = 0; first < k; first += kBlock) {
    const std::span<float> run(&input[first], kBlock);
    float largest = 1e-4F;
    for (const float value : run) largest = std::max(largest, std::abs(value));
    for (float& value : run) value = round_to(DType::e4m3, value * (448 / largest)) * (largest / 448);
  }
  std::vector<float> output(n);
  for (std::int64_t row = 0; row < n; ++row) {
    for (std::int64_t first = 0; first < k; first += kBlock) {
      const float* const weights = &period_[((expert * n + row) * k + first) % kPeriod];
      output[row] += scales_[((expert * n + row) / kBlock * k + first) / kBlock] *
                     std::transform_reduce(weights, weights + kBlock, &input[first], 0.0F);
    }
    output[row] = round_to(DType::bf16, output[row]);
  }
  return output;
}

Model::Model(cukiln::host::Random& random)
    : bias(kRoutedExperts), up(2 * kIntermediate, kHidden, random), down(kHidden, kIntermediate, random) {
  for (float& value : bias) value = static_cast<float>(random.normal(0, 0.01));
}

std::vector<float> Model::reference(const std::vector<float>& x, std::span<const float> logits) const {
  std::vector<float> result(kHidden);
  for (const auto& [expert, weight] : route(logits, bias)) {
    std::vector<float> inner = up.apply(expert, x);
    for (std::int64_t i = 0; i < kIntermediate; ++i)
      inner[i] *= inner[kIntermediate + i] / (1 + std::exp(-inner[i]));
    inner.resize(kIntermediate);
    const std::vector<float> output = down.apply(expert, inner);
    for (std::int64_t i = 0; i < kHidden; ++i) result[i] += weight * output[i];
  }
  return result;
}

}  // namespace engine
