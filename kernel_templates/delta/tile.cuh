// Tiles of 16x16 in one warp's registers, with tokens along one axis or both.
#pragma once

#include <cukiln/device/convert.cuh>
#include <cukiln/device/mma.cuh>

namespace cukiln::delta {

/// Two 16x8 sums. In pairs, they are in the order of `Blocks`.
using Tile = Vector<float, 8>;

template <class T>
CUKILN_DEVICE Tile widen_tile(const Blocks& blocks) {
  return widen(bit_cast<Vector<T, 8>>(blocks));
}
template <class T = bf16>
CUKILN_DEVICE Blocks narrow_tile(const Tile& tile) {
  return bit_cast<Blocks>(narrow<T>(tile));
}

CUKILN_DEVICE Tile multiply(Tile a, const Tile& b) {
#pragma unroll
  for (int i = 0; i < 8; ++i) a[i] *= b[i];
  return a;
}

/// tile += a * transpose(b), where b's blocks run along its rows first.
template <class T = bf16>
CUKILN_DEVICE void add_product(float* tile, const Blocks& a, const Blocks& b) {
  mma_16x8x16<T>(tile, a, b[0], b[1]);
  mma_16x8x16<T>(tile + 4, a, b[2], b[3]);
}

/// From blocks that run down the columns first to blocks that run along the rows, and back.
CUKILN_DEVICE Blocks reordered(const Blocks& blocks) { return {blocks[0], blocks[2], blocks[1], blocks[3]}; }

/// For this lane's two rows, from a tile's two sums.
CUKILN_DEVICE Vector<float, 2> diagonal_of(const float* left, const float* right) {
  const int row = lane_index() / 4;
  const auto of = [&](const float* pair) {
    return __shfl_sync(kFullWarp, row % 2 == 0 ? pair[0] : pair[1], 4 * row + row / 2);
  };
  return {of(left), of(right + 2)};
}

/// Where token `token`'s number goes in a list of 16 that lanes read as `tokens_of_lane`.
CUKILN_DEVICE int token_place(int token) { return token % 8 / 2 * 4 + token / 8 * 2 + token % 2; }

/// The numbers of the four tokens that are this lane's columns in a 16x16 product.
CUKILN_DEVICE Vector<float, 4> tokens_of_lane(const float* list) {
  return load<4>(list + lane_index() % 4 * 4);
}

/// The number that belongs to entry `i` of a tile.
CUKILN_DEVICE float of_column(const Vector<float, 4>& columns, int i) { return columns[i / 4 * 2 + i % 2]; }
CUKILN_DEVICE float of_row(const Vector<float, 2>& rows, int i) { return rows[i / 2 % 2]; }

CUKILN_DEVICE Tile scale_columns(Tile tile, const Vector<float, 4>& by) {
#pragma unroll
  for (int i = 0; i < 8; ++i) tile[i] *= of_column(by, i);
  return tile;
}
CUKILN_DEVICE Tile scale_rows(Tile tile, const Vector<float, 2>& by) {
#pragma unroll
  for (int i = 0; i < 8; ++i) tile[i] *= of_row(by, i);
  return tile;
}

/// The order in which `load_blocks` and `store_blocks` take the four blocks of 16 tokens by 16 channels.
enum class Order { tokens_first, channels_first };

/// The row of a step whose address this lane gives: a token's first or second eight channels.
struct StepRow {
  int token;
  int eighth;
};

template <Order kOrder>
CUKILN_DEVICE StepRow step_row_of_lane() {
  const int lane = lane_index();
  return kOrder == Order::tokens_first ? StepRow{lane % 16, lane / 16}
                                       : StepRow{lane % 8 + lane / 16 * 8, lane / 8 % 2};
}

}  // namespace cukiln::delta
