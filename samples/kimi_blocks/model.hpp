// The sizes and random weights of two Kimi-Linear blocks: KDA with a dense layer, then MLA with experts.
// Heads are as wide as the real model's. There are fewer of them, so that a CPU can check the results.
#pragma once

#include <cmath>
#include <cukiln/cukiln.hpp>
#include <cukiln/host_tensor.hpp>
#include <vector>

namespace kimi {

using cukiln::DType;
using i64 = std::int64_t;
using Shape = std::initializer_list<i64>;

constexpr i64 kHidden = 512, kHeads = 8, kHeadSize = 128, kAllHeads = kHeads * kHeadSize;
constexpr i64 kTaps = 4, kLatent = 512, kKeyPart = 64;
constexpr i64 kDenseWidth = 1024, kExperts = 16, kChosen = 4, kExpertWidth = 128;
constexpr double kEps = 1e-5, kRoutedScale = 2.446;

// KDA's first projection gives q, k and v, the low-rank forms of both gates, and beta.
constexpr i64 kForgetAt = 3 * kAllHeads, kGateAt = kForgetAt + kHeadSize, kBetaAt = kGateAt + kHeadSize;
constexpr i64 kKdaRow = kBetaAt + kHeads;
// MLA's gives each head's query, the latent and the key part.
constexpr i64 kQuerySize = kHeadSize + kKeyPart, kLatentAt = kHeads * kQuerySize;
constexpr i64 kKeyPartAt = kLatentAt + kLatent, kMlaRow = kKeyPartAt + kKeyPart;

/// A tensor on the GPU that starts as zeros.
struct Tensor : cukiln::TensorView {
  cukiln::DeviceBuffer memory;

  Tensor(Shape sizes, DType type = DType::bf16) : TensorView(nullptr, type, sizes), memory(storage_bytes()) {
    data = memory.data();
    memory.fill(0);
  }

  /// Its elements from `first` on, in another shape.
  TensorView view(Shape sizes, Shape steps = {}, i64 first = 0) const {
    return {static_cast<char*>(data) + first * size_of(dtype), dtype, sizes, steps};
  }

  /// Returns the values as they are stored, after rounding.
  std::vector<float> randomise(cukiln::host::Random& random, double mean, double deviation) {
    std::vector<char> bytes(memory.size());
    random.fill_normal(at(bytes.data()), mean, deviation);
    memory.upload(bytes.data(), bytes.size());
    return read();
  }

  std::vector<float> read() const {
    const std::vector<char> bytes = memory.to_vector<char>();
    const cukiln::host::Elements elements({bytes.data(), dtype, {numel()}});
    std::vector<float> values(numel());
    for (i64 i = 0; i < numel(); ++i) values[i] = elements.get(i);
    return values;
  }
};

/// It keeps a copy on the host, for the reference.
struct Weight : Tensor {
  std::vector<float> values;

  /// A matrix or a filter, which keeps the size of what it multiplies.
  Weight(cukiln::host::Random& random, Shape sizes)
      : Tensor(sizes), values(randomise(random, 0, 1 / std::sqrt(shape[rank - 1]))) {}
  /// Gains or biases.
  Weight(cukiln::host::Random& random, Shape sizes, double mean, DType type = DType::bf16)
      : Tensor(sizes, type), values(randomise(random, mean, 0.2)) {}
};

struct Model {
  cukiln::host::Random random{7};

  Weight kda_norm{random, {kHidden}, 1};
  Weight kda_in{random, {kKdaRow, kHidden}};
  Weight forget_up{random, {kAllHeads, kHeadSize}};
  Weight gate_up{random, {kAllHeads, kHeadSize}};
  Weight filters{random, {3 * kAllHeads, kTaps}};
  Weight a_log{random, {kHeads}, 0, DType::f32};
  Weight dt_bias{random, {kHeads, kHeadSize}, -3, DType::f32};
  Weight head_norm{random, {kHeadSize}, 1};
  Weight kda_out{random, {kHidden, kAllHeads}};

  Weight dense_norm{random, {kHidden}, 1};
  /// The gate's rows, then the up rows, as in an expert.
  Weight dense_in{random, {2 * kDenseWidth, kHidden}};
  Weight dense_out{random, {kHidden, kDenseWidth}};

  Weight mla_norm{random, {kHidden}, 1};
  Weight mla_in{random, {kMlaRow, kHidden}};
  Weight latent_norm{random, {kLatent}, 1};
  /// For each head, the rows of its key and then of its value.
  Weight latent_up{random, {kHeads, 2 * kHeadSize, kLatent}};
  Weight mla_out{random, {kHidden, kAllHeads}};

  Weight experts_norm{random, {kHidden}, 1};
  Weight router{random, {kExperts, kHidden}};
  Weight router_bias{random, {kExperts}, 0, DType::f32};
  Weight experts_in{random, {kExperts, 2 * kExpertWidth, kHidden}};
  Weight experts_out{random, {kExperts, kHidden, kExpertWidth}};
  Weight shared_in{random, {2 * kExpertWidth, kHidden}};
  Weight shared_out{random, {kHidden, kExpertWidth}};

  Weight final_norm{random, {kHidden}, 1};
};

}  // namespace kimi
