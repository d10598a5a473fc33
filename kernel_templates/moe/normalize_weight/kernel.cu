// Divides each token's weights by their sum, taken left to right from 1e-20, or as a tree with 1e-20 added
// last.
//
// A lane holds one weight, a warp as many whole rows as fit, kUnroll times over, so loads and stores are
// contiguous and a lane divides once. The launch and one trip to memory bound the speed.
#include <cukiln/device/vector.cuh>
#include "moe/ids.cuh"
#include "moe/weights.cuh"

using namespace cukiln;
using namespace cukiln::moe;

template <int kTopk, bool kAsTree, int kUnroll, int kThreads>
__global__ void __launch_bounds__(kThreads)
    normalize_weight(SlotTable<const float> weights, float* denominator, float* normalized, i64 tokens) {
  constexpr int kRows = kWarpSize / kTopk;
  const int row = lane_index() / kTopk;
  const int slot = lane_index() % kTopk;
  const i64 first = global_thread_index() / kWarpSize * (kUnroll * kRows) + row;
  const auto inside = [&](int i) { return row < kRows && first + i * kRows < tokens; };
  wait_for_earlier_kernels();
  let_next_kernel_start();

  float given[kUnroll];
#pragma unroll
  for (int i = 0; i < kUnroll; ++i) given[i] = inside(i) ? at_slot(weights, first + i * kRows, slot) : 1.0f;
  float sums[kUnroll];
#pragma unroll
  for (int i = 0; i < kUnroll; ++i) {
    sums[i] = sum_of_weights<kAsTree>(from_lanes<kTopk>(given[i], row * kTopk));
  }
#pragma unroll
  for (int i = 0; i < kUnroll; ++i) {
    if (!inside(i)) break;
    normalized[(first + i * kRows) * kTopk + slot] = __fdiv_rn(given[i], sums[i]);
    if (slot == 0) denominator[first + i * kRows] = sums[i];
  }
}

/// For rows that a thread can move in a few wide accesses.
template <int kTopk, bool kAsTree, int kThreads>
__global__ void __launch_bounds__(kThreads)
    normalize_short_rows(SlotTable<const float> weights, float* denominator, float* normalized, i64 tokens) {
  wait_for_earlier_kernels();
  let_next_kernel_start();
  const i64 token = global_thread_index();
  if (token >= tokens) return;
  auto row = load<kTopk>(&at_slot(weights, token, 0));
  const float sum = sum_of_weights<kAsTree>(row);
  denominator[token] = sum;
#pragma unroll
  for (int k = 0; k < kTopk; ++k) row[k] = __fdiv_rn(row[k], sum);
  store(normalized + token * kTopk, row);
}

/// For rows longer than a warp: a thread takes a whole one.
template <int kTopk, int kThreads>
__global__ void __launch_bounds__(kThreads)
    normalize_long_rows(SlotTable<const float> weights, float* denominator, float* normalized, i64 tokens) {
  wait_for_earlier_kernels();
  let_next_kernel_start();
  const i64 token = global_thread_index();
  if (token >= tokens) return;
  float sum = 1e-20f;
#pragma unroll 8
  for (int k = 0; k < kTopk; ++k) sum = __fadd_rn(sum, at_slot(weights, token, k));
  denominator[token] = sum;
#pragma unroll 4
  for (int k = 0; k < kTopk; ++k) normalized[token * kTopk + k] = __fdiv_rn(at_slot(weights, token, k), sum);
}
