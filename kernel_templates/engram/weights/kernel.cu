// The product of the two RMSNorm gains, and its gradient.
//
// Both kernels move little, so the latency of one trip to memory bounds them: every load is issued at once.
#include <cukiln/device/convert.cuh>

using namespace cukiln;

constexpr int kQuad = 4;
using Quad = Vector<float, kQuad>;

template <int kCount, int kThreads>
__global__ void __launch_bounds__(kThreads)
    fused_weight(const bf16* __restrict__ weight_hidden, const bf16* __restrict__ weight_embed,
                 float* __restrict__ weight_fused) {
  const u32 index = (blockIdx.x * kThreads + threadIdx.x) * kQuad;
  if (kCount % (kThreads * kQuad) != 0 && index >= kCount) return;
  Quad product = widen(load<kQuad>(weight_hidden + index));
  const Quad embed = widen(load<kQuad>(weight_embed + index));
#pragma unroll
  for (int i = 0; i < kQuad; ++i) product[i] *= embed[i];
  store(weight_fused + index, product);
}

/// A block sums kQuads * 4 columns, with its threads dealt over the rows of `partials`.
template <int kCount, int kQuads, int kRows>
__global__ void __launch_bounds__(kQuads* kRows)
    grad_w_reduce(const float* __restrict__ partials, const bf16* __restrict__ weight_hidden,
                  const bf16* __restrict__ weight_embed, float* grad_hidden, float* grad_embed, int rows) {
  constexpr int kColumns = kQuads * kQuad;
  constexpr int kBatch = 9;
  __shared__ Quad row_sums[kRows][kQuads];

  const int own = blockIdx.x * kColumns + threadIdx.x;
  const bool finishes = threadIdx.x < kColumns && own < kCount;
  float hidden = 0, embed = 0, hidden_total = 0, embed_total = 0;
  if (finishes) {
    hidden = weight_hidden[own], embed = weight_embed[own];
    hidden_total = grad_hidden[own], embed_total = grad_embed[own];
  }

  const int column = (blockIdx.x * kQuads + threadIdx.x % kQuads) * kQuad;
  Quad sum{};
  for (int first = threadIdx.x / kQuads; first < rows && column < kCount; first += kBatch * kRows) {
    Quad batch[kBatch] = {};
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const i64 row = first + i * kRows;
      if (row < rows) batch[i] = load<kQuad>(partials + row * kCount + column);
    }
#pragma unroll
    for (int i = 0; i < kBatch * kQuad; ++i) sum[i % kQuad] += batch[i / kQuad][i % kQuad];
  }
  row_sums[threadIdx.x / kQuads][threadIdx.x % kQuads] = sum;
  __syncthreads();
  if (!finishes) return;

  float total = 0;
#pragma unroll
  for (int row = 0; row < kRows; ++row) total += row_sums[row][threadIdx.x / kQuad][threadIdx.x % kQuad];
  hidden_total += total * embed;
  grad_hidden[own] = hidden_total;
  // Tied gains share one accumulator, which then takes both terms.
  grad_embed[own] = (grad_embed == grad_hidden ? hidden_total : embed_total) + total * hidden;
}
