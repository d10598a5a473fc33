#include "mhc/reference.hpp"

#include <bit>
#include <numeric>

#include "common/streams.hpp"

namespace cukiln::mhc::reference {
namespace {

TensorView slice_of(const TensorView& tensor, std::int64_t token) {
  TensorView slice =
      tensor.at(static_cast<char*>(tensor.data) + token * tensor.strides[0] * size_of(tensor.dtype));
  slice.shape[0] = 1;
  return slice;
}

template <class Visit>
void for_each_element(const TensorView& tensor, Visit visit) {
  const std::int64_t step = tensor.strides[tensor.rank - 1] * size_of(tensor.dtype);
  host::for_each_row(tensor, [&](char* row, std::int64_t /*number*/) {
    for (std::int64_t i = 0; i < tensor.shape[tensor.rank - 1]; ++i) visit(row + i * step);
  });
}

float multiply_add(double a, double b, float sum) {
  return std::fma(static_cast<float>(a), static_cast<float>(b), sum);
}

/// Line `i` starts at `i * across`, and its items lie `along` apart.
Numbers normalised(Numbers matrix, std::size_t size, std::size_t across, std::size_t along, double eps) {
  for (std::size_t line = 0; line < size; ++line) {
    double sum = eps;
    for (std::size_t i = 0; i < size; ++i) sum += matrix[line * across + i * along];
    for (std::size_t i = 0; i < size; ++i) matrix[line * across + i * along] /= std::max(sum, 1e-30);
  }
  return matrix;
}

}  // namespace

Numbers read(const TensorView& tensor) {
  Numbers values;
  values.reserve(tensor.numel());
  for_each_element(tensor,
                   [&](const char* element) { values.push_back(host::decode(tensor.dtype, element)); });
  return values;
}

Numbers read(const TensorView& tensor, std::int64_t token) { return read(slice_of(tensor, token)); }

void write(const Numbers& values, const TensorView& tensor) {
  std::size_t next = 0;
  for_each_element(tensor, [&](char* element) { host::encode(tensor.dtype, values.at(next++), element); });
}

void write(const Numbers& values, const TensorView& tensor, std::int64_t token) {
  write(values, slice_of(tensor, token));
}

double round_to_tf32(double value) {
  if (std::isnan(value)) return value;
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(static_cast<float>(value)) + 0x1000) & ~0x1FFFU);
}

Numbers projection_weights(const TensorView& fn, const TensorView& norm_weight) {
  Numbers weights = read(fn);
  const Numbers gains = norm_weight ? read(norm_weight) : Numbers{1};
  for (std::size_t i = 0; i < weights.size(); ++i)
    weights[i] = round_to_tf32(weights[i] * gains[i % gains.size()]);
  return weights;
}

Projected project(const Numbers& streams, const Numbers& weights, double eps) {
  Projected result;
  result.square_sum = std::inner_product(streams.begin(), streams.end(), streams.begin(), 0.0);
  const double rms = std::sqrt(result.square_sum / static_cast<double>(streams.size()) + eps);
  for (std::size_t first = 0; first < weights.size(); first += streams.size()) {
    result.products.push_back(std::inner_product(streams.begin(), streams.end(), &weights[first], 0.0));
    result.logits.push_back(result.products.back() / rms);
  }
  return result;
}

Split split(const Numbers& logits, std::size_t streams, const Affine& parameters) {
  const Numbers scale = read(parameters.scale), base = read(parameters.base);
  Split mixes;
  for (std::size_t n = 0; n < logits.size(); ++n) {
    const std::size_t group = group_of(n, streams);
    const double z = logits[n] * scale[group] + base[n];
    if (group == 0) mixes.pre.push_back(sigmoid_of(z) + parameters.pre_eps);
    if (group == 1) mixes.post.push_back(sigmoid_of(z) * parameters.post_mult_value);
    if (group == 2) mixes.comb.push_back(z);
  }
  return mixes;
}

std::vector<Numbers> sinkhorn_steps(const Numbers& logits, std::size_t size, std::int64_t repeat,
                                    double eps) {
  Numbers matrix(logits.size());
  for (std::size_t i = 0; i < logits.size(); ++i) {
    const double* row = &logits[i / size * size];
    matrix[i] = std::exp(logits[i] - *std::max_element(row, row + size));
  }
  std::vector<Numbers> steps(2, normalised(matrix, size, size, 1, 0));
  for (double& item : steps.back()) item += eps;
  for (std::int64_t step = 0; step < 2 * repeat - 1; ++step) {
    const bool by_column = step % 2 == 0;
    steps.push_back(normalised(steps.back(), size, by_column ? 1 : size, by_column ? size : 1, eps));
  }
  return steps;
}

Numbers collapse(const Numbers& streams, const Numbers& mix) {
  Numbers result(streams.size() / mix.size());
  for (std::size_t h = 0; h < result.size(); ++h) {
    float sum = 0;
    for (std::size_t i = 0; i < mix.size(); ++i)
      sum = multiply_add(mix[i], streams[i * result.size() + h], sum);
    result[h] = host::round_to(DType::bf16, sum);
  }
  return result;
}

Numbers post(const Numbers& output, const Numbers& streams, const Numbers& post_mix,
             const Numbers& comb_mix) {
  const std::size_t count = post_mix.size(), hidden = output.size();
  Numbers result(streams.size());
  for (std::size_t to = 0; to < count; ++to) {
    for (std::size_t h = 0; h < hidden; ++h) {
      auto sum = static_cast<float>(post_mix[to] * output[h]);
      for (std::size_t from = 0; from < count; ++from) {
        sum = multiply_add(comb_mix[from * count + to], streams[from * hidden + h], sum);
      }
      result[to * hidden + h] = host::round_to(DType::bf16, sum);
    }
  }
  return result;
}

}  // namespace cukiln::mhc::reference
