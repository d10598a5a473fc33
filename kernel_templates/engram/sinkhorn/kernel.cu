// The steps of the optimiser that balances the rows and columns of an update to the engram table.
//
// A team of one warp or a whole block holds a row in registers, so every byte crosses memory once, which
// bounds the speed. In `sinkhorn_step` a team takes many rows, and keeps its columns' sums in registers while
// the coming rows are on their way to shared memory.
#include <cukiln/device/convert.cuh>
#include <cukiln/device/reduce.cuh>

#include "common/column_sums.cuh"
#include "common/row_ring.cuh"

using namespace cukiln;

using Quad = Vector<float, 4>;

template <class Grad, class Momentum, bool kNesterov, int kThreads>
__global__ void __launch_bounds__(kThreads)
    momentum_update(const Grad* grad, Momentum* momentum, float* out, i64 count, float beta, float alpha) {
  const i64 first = global_thread_index() * 4;
  const auto update = [&](int valid) {
    const Quad g = widen(load_first<4>(grad + first, valid));
    Quad m = widen(load_first<4>(momentum + first, valid)), step;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      m[i] = __fmaf_rn(m[i], beta, __fmul_rn(alpha, g[i]));
      step[i] = kNesterov ? __fmaf_rn(g[i], alpha, __fmul_rn(beta, m[i])) : m[i];
    }
    store_first(momentum + first, narrow<Momentum>(m), valid);
    store_first(out + first, step, valid);
  };
  // With one test for all, both loads start before either is used.
  if (first + 4 <= count) {
    update(4);
  } else if (first < count) {
    update(count - first);
  }
}

template <int kColumns_, int kTeam_, int kThreads_>
struct TeamRow {
  static constexpr int kColumns = kColumns_, kTeam = kTeam_, kThreads = kThreads_, kTeams = kThreads / kTeam,
                       kQuads = ceil_div(kColumns, 4 * kTeam);

  Quad quads[kQuads];

  static CUKILN_DEVICE int column(int i) { return (i * kTeam + threadIdx.x % kTeam) * 4; }
  static CUKILN_DEVICE bool has(int i) { return (i + 1) * kTeam * 4 <= kColumns || column(i) < kColumns; }
  static CUKILN_DEVICE i64 first_row() { return i64{blockIdx.x} * kTeams + threadIdx.x / kTeam; }

  static CUKILN_DEVICE TeamRow read(const float* row) {
    TeamRow held;
#pragma unroll
    for (int i = 0; i < kQuads; ++i) held.quads[i] = has(i) ? load<4>(row + column(i)) : Quad{};
    return held;
  }
  CUKILN_DEVICE void write(float* row) const {
#pragma unroll
    for (int i = 0; i < kQuads; ++i) {
      if (has(i)) store(row + column(i), quads[i]);
    }
  }
  CUKILN_DEVICE float& operator[](int i) { return quads[i / 4][i % 4]; }

  /// Applies both scales, and returns the norm. `partials` is not used again before the next barrier.
  CUKILN_DEVICE float scale(float row_scale, const float* col_scale, float* partials) {
    TeamRow factors = read(col_scale);
    float squares = 0;
#pragma unroll
    for (int i = 0; i < 4 * kQuads; ++i) {
      float& value = (*this)[i] = __fmul_rn(__fmul_rn(row_scale, (*this)[i]), factors[i]);
      squares = __fmaf_rn(value, value, squares);
    }
    return __fsqrt_rn(kTeam == kWarpSize ? reduce_lanes(squares, Sum{})
                                         : reduce_block<kThreads>(squares, Sum{}, partials));
  }
};

template <class Row, int kBlocksOnSm, int kStages>
__global__ void __launch_bounds__(Row::kThreads, kBlocksOnSm)
    sinkhorn_step(const float* matrix, float* row_scale, const float* col_scale, float eps, float* norms,
                  float* column_partials, i64 rows) {
  __shared__ float partials[2][Row::kThreads / kWarpSize];
  const i64 step = i64{gridDim.x} * Row::kTeams;
  RowRing<kStages, Row::kQuads, Row::kThreads, true> ring;
  const auto request = [&](i64 row) {
    ring.fill(
        row < rows, row_scale + row, [](int i) { return Row::has(i); },
        [&](int i) { return matrix + row * Row::kColumns + Row::column(i); });
  };
#pragma unroll 1
  for (int stage = 0; stage < kStages; ++stage) request(Row::first_row() + stage * step);
  Row sums{};
  int side = 0;
#pragma unroll 1
  for (i64 row = Row::first_row(); row < rows; row += step, side ^= 1) {
    ring.wait();
    Row values;
#pragma unroll
    for (int i = 0; i < Row::kQuads; ++i)
      values.quads[i] = Row::has(i) ? ring.template read<Quad>(i) : Quad{};
    const float scale = ring.scalar();
    request(row + kStages * step);
    const float norm = values.scale(scale, col_scale, partials[side]),
                inverse = __frcp_rn(__fadd_rn(norm, eps));
    if (threadIdx.x % Row::kTeam == 0) norms[row] = norm, row_scale[row] = __fmul_rn(scale, inverse);
#pragma unroll
    for (int i = 0; i < 4 * Row::kQuads; ++i)
      sums[i] = __fmaf_rn(values[i] * inverse, values[i] * inverse, sums[i]);
  }
  let_next_kernel_start();
  float* const out = column_partials + i64{blockIdx.x} * Row::kColumns;
  if constexpr (Row::kTeams == 1) {
    sums.write(out);
  } else {
    __shared__ alignas(16) float by_team[Row::kTeams][Row::kColumns];
    sums.write(by_team[threadIdx.x / Row::kTeam]);
    __syncthreads();
    for (int column = threadIdx.x; column < Row::kColumns; column += Row::kThreads) {
      float total = 0;
#pragma unroll
      for (int team = 0; team < Row::kTeams; ++team) total += by_team[team][column];
      out[column] = total;
    }
  }
}

__global__ void __launch_bounds__(kColumnSumThreads)
    sinkhorn_step_reduce(const float* partials, int rows, int columns, float* out) {
  sum_columns(partials, rows, columns, [&](int column, float total) { out[column] = total; });
}

template <class Row>
__global__ void __launch_bounds__(Row::kThreads)
    sinkhorn_finalize(const float* matrix, const float* row_scale, const float* col_scale, float eps,
                      float alpha, float* out, i64 rows) {
  __shared__ float partials[Row::kThreads / kWarpSize];
  const i64 row = Row::first_row();
  if (row >= rows) return;
  Row values = Row::read(matrix + row * Row::kColumns);
  const float factor = __fdiv_rn(alpha, __fadd_rn(values.scale(row_scale[row], col_scale, partials), eps));
#pragma unroll
  for (int i = 0; i < 4 * Row::kQuads; ++i) values[i] = __fmul_rn(values[i], factor);
  values.write(out + row * Row::kColumns);
}
