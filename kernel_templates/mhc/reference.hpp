// The forward steps of mHC on the host, which the references of the fused operations chain.
#pragma once

#include <cukiln/tensor.hpp>
#include <vector>

namespace cukiln::mhc::reference {

using Numbers = std::vector<double>;

/// All of a tensor, or of its `token`-th slice, in row-major order.
Numbers read(const TensorView& tensor);
Numbers read(const TensorView& tensor, std::int64_t token);
void write(const Numbers& values, const TensorView& tensor);
void write(const Numbers& values, const TensorView& tensor, std::int64_t token);

double round_to_tf32(double value);

/// `fn` times the gains, rounded to tf32.
Numbers projection_weights(const TensorView& fn, const TensorView& norm_weight);

struct Projected {
  Numbers products;
  double square_sum = 0;
  Numbers logits;
};
Projected project(const Numbers& streams, const Numbers& weights, double eps);

/// The scale of a channel: that of the read weights, of the write weights or of the matrix.
inline std::size_t group_of(std::size_t channel, std::size_t streams) {
  return channel < 2 * streams ? channel / streams : 2;
}

struct Split {
  Numbers pre, post, comb;
};
struct Affine {
  const TensorView &scale, &base;
  double pre_eps, post_mult_value;
};
Split split(const Numbers& logits, std::size_t streams, const Affine& parameters);

/// The softmax of each row, then the matrix before each step, and last the result.
std::vector<Numbers> sinkhorn_steps(const Numbers& logits, std::size_t size, std::int64_t repeat, double eps);

/// These two add in f32, in ascending order of the streams, and round to bf16.
Numbers collapse(const Numbers& streams, const Numbers& mix);
Numbers post(const Numbers& output, const Numbers& streams, const Numbers& post_mix, const Numbers& comb_mix);

}  // namespace cukiln::mhc::reference
