// The small header-free template that the compile and deployment benchmarks share.
#pragma once

#include <cukiln/detail/text.hpp>

#include "testing/rigs/scratch.hpp"

namespace cukiln::benchmark {

constexpr const char* norm_source = R"(
template <int kWidth>
__global__ void rms_norm(const float* x, const float* weight, float* y) {
  constexpr int kPerLane = 8;
  const long row = blockIdx.x * static_cast<long>(kWidth);
  float sum = 0;
  for (int base = threadIdx.x; base < kWidth; base += 32 * kPerLane) {
    for (int i = base; i < base + 32 * kPerLane; i += 32) sum += i < kWidth ? x[row + i] * x[row + i] : 0;
  }
  for (int lanes = 16; lanes > 0; lanes /= 2) sum += __shfl_xor_sync(~0u, sum, lanes);
  const float scale = rsqrtf(sum / kWidth + 1e-6f);
  for (int i = threadIdx.x; i < kWidth; i += 32) y[row + i] = x[row + i] * scale * weight[i];
}
)";

inline std::string norm_kernel(int number) { return detail::concat("rms_norm<", 4096 + 8 * number, ">"); }

/// Writes the template and a manifest of its first `count` kernels, and returns the manifest's path.
inline std::string write_norm_manifest(const test::ScratchDir& dir, int count, const std::string& arch) {
  dir.write("norm.cu", norm_source);
  std::string kernels;
  for (int number = 0; number < count; ++number)
    kernels += detail::concat(number == 0 ? "\"" : ", \"", norm_kernel(number), "\"");
  return dir.write("norm.json",
                   detail::concat(R"({"archs": [")", arch,
                                  R"("], "kernels": [{"source": "norm.cu", "kernel": [)", kernels, "]}]}"));
}

}  // namespace cukiln::benchmark
