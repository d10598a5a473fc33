// A model with the sizes of DeepSeek-V3 and random weights, and its layer on the CPU.
#pragma once

#include <cstdint>
#include <cukiln/gpu_resources.hpp>
#include <cukiln/host_tensor.hpp>
#include <span>
#include <vector>

namespace engine {

constexpr std::int64_t kHidden = 7168;
constexpr std::int64_t kIntermediate = 2048;
constexpr std::int64_t kRoutedExperts = 256;
/// The last one is shared: it sees every token.
constexpr std::int64_t kExperts = kRoutedExperts + 1;
constexpr std::int64_t kTopk = 8;
constexpr std::int64_t kGroups = 8;
constexpr std::int64_t kKeptGroups = 4;
constexpr double kRoutedScale = 2.5;
/// The side of a block of weights, and the length of a run of activations, that shares a scale.
constexpr std::int64_t kBlock = 128;

/// An e4m3 matrix (n, k) for each expert. The codes repeat after a megabyte, so that the host need not hold
/// them.
class Projection {
 public:
  Projection(std::int64_t rows, std::int64_t columns, cukiln::host::Random& random);

  cukiln::DeviceBuffer upload_codes() const;
  const std::vector<float>& scales() const { return scales_; }
  /// On the CPU, with the input quantised as on the GPU.
  std::vector<float> apply(std::int64_t expert, std::vector<float> input) const;

  std::int64_t n;
  std::int64_t k;

 private:
  std::vector<float> period_;
  std::vector<float> scales_;
};

struct Model {
  explicit Model(cukiln::host::Random& random);

  /// One token's result, from its activations and logits.
  std::vector<float> reference(const std::vector<float>& x, std::span<const float> logits) const;

  std::vector<float> bias;
  /// Gates, then linear terms.
  Projection up;
  Projection down;
};

}  // namespace engine
