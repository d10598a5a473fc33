// The warps that fill shared memory. Eight threads copy each row of a block.
#pragma once

#include <cukiln/device/async_copy.cuh>
#include "gemm/portable/shared.cuh"
#include "gemm/tile_walk.cuh"

namespace cukiln::gemm::portable {

template <class S>
class Loader {
 public:
  CUKILN_DEVICE Loader(const Matrices& a, const Matrices& b, const Problem& problem)
      : a_(a), b_(b), problem_(problem), walk_(problem) {}

  CUKILN_DEVICE static int thread() { return threadIdx.x - S::kMultiplierThreads; }
  /// Whether this thread copies rows of up and not of b.
  CUKILN_DEVICE static bool copies_up() { return S::kGated && row() >= 8; }

  /// Starts the copies of the next stage, and returns false if there is none.
  CUKILN_DEVICE bool fill(Stage<S>& stage) {
    if (block_ == 0 && tile_.group != kNoGroup) tile_ = walk_.next();
    if (block_ == 0 && thread() == 0) stage.tile = tile_;
    if (tile_.group == kNoGroup) return false;
    const int column = tile_.column + (S::kGated ? row() % 8 : row());
    const char* const a =
        a_.data + matrix_of<S>(tile_) * a_.group_stride + (tile_.row + row()) * a_.row_stride;
    const char* const b = b_.data + tile_.group * b_.group_stride + column * b_.row_stride;
    // Short tiles are for few rows, with which b is read once.
    copy_rows<S::kColumns, S::kGated ? 8 : kPassRows, S::kRows <= 32>(stage.b, b, b_.row_stride,
                                                                      S::kN - column);
    copy_rows<S::kRows, kPassRows, false>(stage.a, a, a_.row_stride, tile_.rows - row());
    if constexpr (S::kScaled) copy_scales(stage);
    block_ = block_ + S::kDepth < S::kBlocks ? block_ + S::kDepth : 0;
    return true;
  }

 private:
  static constexpr int kPassRows = kLoaderThreads / 8;

  CUKILN_DEVICE static int row() { return u32(thread()) / 8; }
  CUKILN_DEVICE static int piece() { return u32(thread()) % 8; }

  /// The thread takes every `kStep`th row from `from`. What lies beyond the rows or beyond k is zeroed.
  template <int kRows, int kStep, bool kIsReadOnce>
  CUKILN_DEVICE void copy_rows(const void* to, const char* from, i64 row_stride, int rows_left) const {
    const int first_byte = block_ * kBlockBytes + piece() * 16;
    from += first_byte;
#pragma unroll
    for (int i = 0; i < kRows / kPassRows * S::kDepth; ++i) {
      const int pass = i / S::kDepth, block = i % S::kDepth;
      const u32 address =
          shared_address(to) + swizzle128(row(), piece()) + (block * kRows + pass * kPassRows) * kBlockBytes;
      const char* const source = from + pass * kStep * row_stride + block * kBlockBytes;
      const bool is_present = pass * kStep < rows_left && (S::kRowBytes % (S::kDepth * kBlockBytes) == 0 ||
                                                           first_byte + block * kBlockBytes < S::kRowBytes);
      kIsReadOnce ? copy_async_16_once(address, source, is_present)
                  : copy_async_16(address, source, is_present);
    }
  }

  CUKILN_DEVICE void copy_scales(Stage<S>& stage) const {
    static_assert(S::kDepth * S::kRows <= kLoaderThreads);
    const int i = u32(thread()) / S::kRows;
    const int row = u32(thread()) % S::kRows;
    const int block = block_ + i;
    if (i >= S::kDepth || block >= S::kBlocks || row >= tile_.rows) return;
    const Scales& a = problem_.a_scale;
    const Scales& b = problem_.b_scale;
    copy_async_4(shared_address(&stage.a_scale[i][row]), a.data + matrix_of<S>(tile_) * a.group_stride +
                                                             (tile_.row + row) * a.row_stride +
                                                             block * a.block_stride);
    if (row != 0) return;
    copy_async_4(shared_address(&stage.b_scale[i]), b.data + tile_.group * b.group_stride +
                                                        tile_.column / kScaleBlock * b.row_stride +
                                                        block * b.block_stride);
  }

  const Matrices a_;
  const Matrices b_;
  const Problem& problem_;
  TileWalk<S> walk_;
  Tile tile_{};
  int block_ = 0;
};

/// Runs all but one stage ahead of the multipliers, also from one tile into the next.
template <class S>
CUKILN_DEVICE void load_stages(Shared<S>& shared, const Matrices& a, const Matrices& b, const Matrices& up,
                               const Problem& problem) {
  constexpr int kStages = Shared<S>::kStages;
  Loader<S> loader(a, Loader<S>::copies_up() ? up : b, problem);
  RingCursor<kStages> at;
  // The multipliers leave at the first stage that has no tile.
#pragma unroll 1
  for (int lead = 0, idle = 0; idle < kStages - 1; at.advance()) {
    idle += !loader.fill(shared.stages[at.slot]);
    commit_async_copies();
    if (lead < kStages - 2) {
      ++lead;
    } else {
      wait_async_copies<kStages - 2>();
      meet();
    }
  }
}

}  // namespace cukiln::gemm::portable
