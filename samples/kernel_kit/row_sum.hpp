// The kernel under test, and one problem for it.
#pragma once

#include <cukiln/cukiln.hpp>
#include <cukiln/testing/tensors.hpp>

/// A block sums one row.
inline cukiln::Specialization row_sum(int threads) {
  static const auto source = cukiln::Template::from_string(R"(
    template <int kThreads>
    __global__ void __launch_bounds__(kThreads) row_sum(const float* x, float* sums, int columns) {
      __shared__ float warp_sums[kThreads / 32];
      x += static_cast<long long>(blockIdx.x) * columns;
      float sum = 0;
      for (int column = threadIdx.x; column < columns; column += kThreads) sum += x[column];
      for (int lanes = 16; lanes > 0; lanes /= 2) sum += __shfl_xor_sync(~0U, sum, lanes);
      if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32] = sum;
      __syncthreads();
      if (threadIdx.x != 0) return;
      for (int warp = 1; warp < kThreads / 32; ++warp) sum += warp_sums[warp];
      sums[blockIdx.x] = sum;
    })");
  return source.specialize("row_sum", threads);
}

/// Seeded inputs on the GPU, and their sums on the host.
class RowSumProblem {
 public:
  RowSumProblem(cukiln::Runtime& runtime, int rows, int columns)
      : runtime_(&runtime),
        rows_(rows),
        columns_(columns),
        x_(cukiln::DType::f32, {rows, columns}),
        sums_(cukiln::DType::f32, {rows}),
        expected_(cukiln::DType::f32, {rows}) {
    const cukiln::testing::HostTensor x(x_.view());
    cukiln::host::Random(42).fill_normal(x.view());
    x_.upload(x.view());
    const cukiln::host::Elements values = x.elements();
    for (int row = 0; row < rows; ++row) {
      double sum = 0;
      for (int column = 0; column < columns; ++column) sum += values.raw<float>(row, column);
      expected_.elements().set(sum, row);
    }
  }

  void launch(int threads, cukiln::Stream stream) const {
    runtime_->kernel(row_sum(threads), stream)
        .launch({.grid = rows_, .block = threads, .stream = stream}, x_.data(), sums_.data(), columns_);
  }

  /// Runs once into poisoned memory, so that a sum that was never written shows.
  cukiln::testing::Comparison check(int threads) {
    sums_.poison();
    launch(threads, nullptr);
    if (!sums_.guards_intact()) return {false, "it wrote outside the sums"};
    return cukiln::testing::compare(sums_.download().view(), expected_.view(),
                                    {.relative = 1e-5, .absolute = 1e-3});
  }

 private:
  cukiln::Runtime* runtime_;
  int rows_;
  int columns_;
  cukiln::testing::DeviceTensor x_;
  cukiln::testing::DeviceTensor sums_;
  cukiln::testing::HostTensor expected_;
};
