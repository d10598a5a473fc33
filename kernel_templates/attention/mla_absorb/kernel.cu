// For each head, out = x * weights, or x * transpose(weights).
//
// A block takes one head, some tokens and some columns. It fetches all of its operands at once, and each warp
// multiplies 16 tokens by half of the columns. The order of a sum does not depend on the block's size.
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

  /// Calls `use(row, column)` for this thread's runs of eight elements.
  template <class Use>
  static CUKILN_DEVICE void for_each_run(Use use) {
#pragma unroll 4
    for (u32 run = threadIdx.x; run < kRows * kColumns / 8; run += blockDim.x)
      use(int(run / (kColumns / 8)), int(run % (kColumns / 8) * 8));
  }

  /// Rows past the first `present` become zeros.
  CUKILN_DEVICE void fetch(const T* source, i64 stride, int present = kRows) {
    for_each_run([&](int row, int column) {
      copy_async_16(shared_address(&rows[row][column]), source + min(row, present - 1) * stride + column,
                    row < present);
    });
  }

  CUKILN_DEVICE void send(T* destination, i64 stride, int present) const {
    for_each_run([&](int row, int column) {
      if (row < present) store(destination + row * stride + column, load<8>(&rows[row][column]));
    });
  }

  /// The lane's address for the 16x16 blocks that start here.
  CUKILN_DEVICE u32 blocks_at(int row, int column) const {
    return shared_address(&rows[row + lane_index() % 16][column + lane_index() / 16 * 8]);
  }
};

template <class T, int kTokens, int kDepth, int kColumns, bool kTransposed>
struct ProjectionTiles {
  PaddedTile<T, kTokens, kDepth> x;
  PaddedTile<T, kTransposed ? kColumns : kDepth, kTransposed ? kDepth : kColumns> weights;
  PaddedTile<T, kTokens, kColumns> results;
};

template <class T>
CUKILN_DEVICE void copy_key_parts(const Projection& projection, i64 first_token, int tokens) {
  for (int run = threadIdx.x; run < tokens * kKeyPart / 8; run += blockDim.x) {
    const i64 token = first_token + run / (kKeyPart / 8);
    const int channel = run % (kKeyPart / 8) * 8;
    store(row_of_head<T>(projection.out, token) + kLatent + channel,
          load<8>(row_of_head<const T>(projection.key_parts, token) + channel));
  }
}

}  // namespace cukiln::attention::mla

template <class T, int kTokens, int kDepth, int kColumns, bool kTransposed, int kSharedBytes>
__global__ void __launch_bounds__(kTokens* cukiln::attention::mla::kThreadsPerToken)
    mla_project(const __grid_constant__ cukiln::attention::mla::Projection projection) {
  using namespace cukiln;
  using namespace attention::mla;
  auto& shared = dynamic_shared<ProjectionTiles<T, kTokens, kDepth, kColumns, kTransposed>>();
  static_assert(sizeof shared == kSharedBytes);
  const i64 first_token = i64{blockIdx.x} * kTokens;
  const int tokens = min(projection.tokens - first_token, i64{kTokens}), first_column = blockIdx.z * kColumns;
  shared.weights.fetch(row_of_head<const T>(projection.weights, kTransposed ? first_column : 0) +
                           (kTransposed ? 0 : first_column),
                       projection.weights.row_stride);
  shared.x.fetch(row_of_head<const T>(projection.x, first_token), projection.x.row_stride, tokens);
  commit_async_copies();
  if (!kTransposed && projection.key_parts.data != nullptr && blockIdx.z == 0)
    copy_key_parts<T>(projection, first_token, tokens);
  wait_async_copies();
  __syncthreads();

  const int own_token = warp_index() / 2 * 16, own_column = warp_index() % 2 * (kColumns / 2);
  Vector<float, 8> sums[kColumns / 32] = {};
#pragma unroll 8
  for (int depth = 0; depth < kDepth; depth += 16) {
    const Blocks left = load_blocks(shared.x.blocks_at(own_token, depth));
#pragma unroll
    for (int i = 0; i < kColumns / 32; ++i) {
      const Blocks right =
          load_blocks<!kTransposed>(kTransposed ? shared.weights.blocks_at(own_column + 16 * i, depth)
                                                : shared.weights.blocks_at(depth, own_column + 16 * i));
      mma_16x8x16<T>(&sums[i][0], left, right[0], right[kTransposed ? 2 : 1]);
      mma_16x8x16<T>(&sums[i][4], left, right[kTransposed ? 1 : 2], right[3]);
    }
  }

#pragma unroll
  for (int i = 0; i < kColumns / 32; ++i)
    store_blocks(shared.results.blocks_at(own_token, own_column + 16 * i),
                 bit_cast<Blocks>(narrow<T>(sums[i])));
  __syncthreads();
  shared.results.send(row_of_head<T>(projection.out, first_token) + first_column, projection.out.row_stride,
                      tokens);
}
