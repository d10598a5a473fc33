// The inverse of a 16x16 unit lower triangular matrix, in one warp's registers.
//
// Diagonal blocks of size 1, 2, 4 and 8 are merged in turn: [A 0; C B] has the inverse [A' 0; -B' C A' B'].
// Every intermediate is part of the true inverse, whose entries the delta rule keeps small. A series in
// powers of the matrix would overflow when keys repeat.
#pragma once

#include <cukiln/device/convert.cuh>
#include <cukiln/device/mma.cuh>

namespace cukiln::delta {

/// A lane's pair from each 8x8 block on or below the diagonal.
struct LowerTriangle {
  Vector<float, 2> top, corner, bottom;

  CUKILN_DEVICE LowerTriangle scale_rows(float upper, float lower) const {
    return {{top[0] * upper, top[1] * upper},
            {corner[0] * lower, corner[1] * lower},
            {bottom[0] * lower, bottom[1] * lower}};
  }
  CUKILN_DEVICE LowerTriangle scale_columns(const Vector<float, 4>& by) const {
    return {{top[0] * by[0], top[1] * by[1]},
            {corner[0] * by[0], corner[1] * by[1]},
            {bottom[0] * by[2], bottom[1] * by[3]}};
  }

  /// With 0 for what lies less than `gap` below the diagonal.
  CUKILN_DEVICE LowerTriangle below_diagonal(int gap) const {
    const int below = lane_index() / 4 - lane_index() % 4 * 2;
    const auto masked = [&](const Vector<float, 2>& pair) {
      return Vector<float, 2>{below >= gap ? pair[0] : 0, below > gap ? pair[1] : 0};
    };
    return {masked(top), corner, masked(bottom)};
  }

  /// The right operand of a product with the transpose.
  CUKILN_DEVICE Blocks operand() const {
    return {pack_pair<bf16>(top[0], top[1]), 0, pack_pair<bf16>(corner[0], corner[1]),
            pack_pair<bf16>(bottom[0], bottom[1])};
  }
  /// That of a product with the matrix itself.
  CUKILN_DEVICE Blocks transposed_operand() const {
    const Blocks blocks = operand();
    return {transpose_block(blocks[0]), transpose_block(blocks[2]), 0, transpose_block(blocks[3])};
  }
};

using BlockPair = Vector<u32, 2>;

/// sum + a * transpose(b), for each of two pairs of f16 blocks.
CUKILN_DEVICE Vector<float, 4> multiply_blocks(BlockPair a, BlockPair b, Vector<float, 4> sum = {}) {
  mma_16x8x16<f16>(sum.items, {a[0], 0, 0, a[1]}, b[0], b[1]);
  return sum;
}

CUKILN_DEVICE BlockPair to_blocks(const Vector<float, 4>& values) {
  return bit_cast<BlockPair>(narrow<f16>(values));
}

/// The inverse of I - strictly_lower(matrix). Nothing on or above the diagonal is used, NaN included.
CUKILN_DEVICE LowerTriangle invert_identity_minus(const LowerTriangle& matrix) {
  const int lane = fresh_lane_index(), row = lane / 4, column = lane % 4 * 2;
  const BlockPair given = to_blocks({matrix.top[0], matrix.top[1], matrix.bottom[0], matrix.bottom[1]});

  Vector<float, 4> diagonal{};
  if (row == column) diagonal = {1, 0, 1, 0};
  if (row == column + 1) diagonal = {matrix.top[0], 1, matrix.bottom[0], 1};
#pragma unroll
  for (int size = 2; size < 8; size *= 2) {
    const bool joins = row / size == column / size + 1 && column / size % 2 == 0;
    const BlockPair inverse = to_blocks(diagonal);
    const BlockPair transposed{transpose_block(inverse[0]), transpose_block(inverse[1])};
    const BlockPair right =
        to_blocks(multiply_blocks(transposed, {joins ? given[0] : 0, joins ? given[1] : 0}));
    diagonal = multiply_blocks(inverse, right, diagonal);
  }
  const BlockPair inverse = to_blocks(diagonal);
  const BlockPair right = to_blocks(multiply_blocks({transpose_block(inverse[0]), 0},
                                                    {pack_pair<f16>(matrix.corner[0], matrix.corner[1]), 0}));
  const Vector<float, 4> corner = multiply_blocks({inverse[1], 0}, {right[0], 0});
  return {{diagonal[0], diagonal[1]}, {corner[0], corner[1]}, {diagonal[2], diagonal[3]}};
}

}  // namespace cukiln::delta
