// For each head, out = x * weights, or x * transpose(weights).
//
// A block takes one head, 32 tokens and as many columns as make about 32 KiB of weights. It fetches all of
// its operands at once, and each warp multiplies half of the tokens by half of the columns.
//
// For a decode step's few tokens, bound by the latency of reading the weights.
#include <cukiln/device/async_copy.cuh>
#include <cukiln/device/convert.cuh>
#include <cukiln/device/mma.cuh>
#include "attention/mla_absorb/arguments.cuh"

namespace cukiln::attention::mla {

template <class T>
CUKILN_DEVICE T* row_of_head(const Matrices& matrices, i64 row) {
  return static_cast<T*>(matrices.data) + blockIdx.y * matrices.head_stride + row * matrices.row_stride;
}

template <class T, int kRows, int kColumns>
struct PaddedTile {
  T rows[kRows][kColumns + kRowPadding];

  /// Rows past the first `present` become zeros.
  CUKILN_DEVICE void fetch(const T* source, i64 stride, int present = kRows) {
#pragma unroll 8
    for (u32 run = threadIdx.x; run < kRows * kColumns / 8; run += kProjectionThreads) {
      const int row = run / (kColumns / 8), column = run % (kColumns / 8) * 8;
      copy_async_16(shared_address(&rows[row][column]), source + min(row, present - 1) * stride + column,
                    row < present);
    }
  }

  template <bool kTransposeEach = false>
  CUKILN_DEVICE Blocks blocks_at(int row, int column) const {
    return load_blocks<kTransposeEach>(
        shared_address(&rows[row + lane_index() % 16][column + lane_index() / 16 * 8]));
  }
};

template <class T, int kDepth, int kColumns, bool kTransposed>
struct Operands {
  PaddedTile<T, kProjectedTokens, kDepth> x;
  PaddedTile<T, kTransposed ? kColumns : kDepth, kTransposed ? kDepth : kColumns> weights;
};

template <class T>
CUKILN_DEVICE void copy_key_parts(const Projection& projection, i64 first_token, int tokens) {
  for (int run = threadIdx.x; run < tokens * kKeyPart / 8; run += kProjectionThreads) {
    const i64 token = first_token + run / (kKeyPart / 8);
    const int channel = run % (kKeyPart / 8) * 8;
    store(row_of_head<T>(projection.out, token) + kLatent + channel,
          load<8>(row_of_head<const T>(projection.key_parts, token) + channel));
  }
}

}  // namespace cukiln::attention::mla

template <class T, int kDepth, int kColumns, bool kTransposed, int kSharedBytes>
__global__ void __launch_bounds__(cukiln::attention::mla::kProjectionThreads)
    mla_project(const __grid_constant__ cukiln::attention::mla::Projection projection) {
  using namespace cukiln;
  using namespace attention::mla;
  auto& shared = dynamic_shared<Operands<T, kDepth, kColumns, kTransposed>>();
  static_assert(sizeof shared == kSharedBytes);
  const i64 first_token = i64{blockIdx.x} * kProjectedTokens;
  const int tokens = min(projection.tokens - first_token, i64{kProjectedTokens}),
            first_column = blockIdx.z * kColumns;
  shared.weights.fetch(row_of_head<const T>(projection.weights, kTransposed ? first_column : 0) +
                           (kTransposed ? 0 : first_column),
                       projection.weights.row_stride);
  shared.x.fetch(row_of_head<const T>(projection.x, first_token), projection.x.row_stride, tokens);
  commit_async_copies();
  if (!kTransposed && projection.key_parts.data != nullptr && blockIdx.z == 0)
    copy_key_parts<T>(projection, first_token, tokens);
  wait_async_copies();
  __syncthreads();

  const int own_token = warp_index() % 2 * 16, own_column = warp_index() / 2 * (kColumns / 2);
  float sums[kColumns / 16][4] = {};
#pragma unroll 8
  for (int depth = 0; depth < kDepth; depth += 16) {
    const Blocks left = shared.x.blocks_at(own_token, depth);
#pragma unroll
    for (int i = 0; i < kColumns / 32; ++i) {
      const Blocks right = kTransposed ? shared.weights.blocks_at(own_column + 16 * i, depth)
                                       : shared.weights.template blocks_at<true>(depth, own_column + 16 * i);
      mma_16x8x16<T>(sums[2 * i], left, right[0], right[kTransposed ? 2 : 1]);
      mma_16x8x16<T>(sums[2 * i + 1], left, right[kTransposed ? 1 : 2], right[3]);
    }
  }

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int token = own_token + half * 8 + lane_index() / 4;
    if (token >= tokens) return;
    T* const row = row_of_head<T>(projection.out, first_token + token) + first_column + own_column +
                   lane_index() % 4 * 2;
#pragma unroll
    for (int i = 0; i < kColumns / 16; ++i)
      store(row + 8 * i, narrow<T>(Vector<float, 2>{sums[i][2 * half], sums[i][2 * half + 1]}));
  }
}
