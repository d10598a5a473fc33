// out = a * transpose(b) without TMA or WGMMA, in all the forms of sm90/kernel.cu: bf16 from sm_80 on, and
// e4m3 from sm_89.
//
// One persistent block runs on each SM. Four warps copy operands and scales through a ring of stages. The
// others each own a patch of the tile, and skip it if a group's end leaves it empty. All meet once for each
// stage: it has then arrived, and the one before can be overwritten. In e4m3 each block's sum starts from zero
// and is added, scaled, in f32. Blocks are added in order, so a row's result does not depend on the tiling.
//
// Large tiles are bound by the tensor cores, and short ones by reading b.
#include <cukiln/device/convert.cuh>
#include <cukiln/device/mma_e4m3.cuh>
#include "gemm/check_index.cuh"
#include "gemm/portable/loader.cuh"

namespace cukiln::gemm::portable {

/// One warp's sums, as strips of 16 rows by runs of 8 columns.
template <class S>
class Patch {
 public:
  CUKILN_DEVICE static int first_row() { return u32(warp_index()) / S::kPatchesAcross * S::kPatchRows; }

  template <bool kWide>
  CUKILN_DEVICE static void step_product(float* sum, const Blocks& a, u32 left, u32 right, int half) {
    const auto cvt = [&](u32 four) { u32 r[2]; asm("{ .reg .b16 l, h; mov.b32 {l, h}, %2; cvt.rn.f16x2.e4m3x2 %0, l; cvt.rn.f16x2.e4m3x2 %1, h; }" : "=r"(r[0]), "=r"(r[1]) : "r"(four)); return r[half]; };
    if constexpr (!S::kScaled) { if (half == 0) mma_16x8x16<bf16>(sum, a, left, right); }
    else if constexpr (kWide) mma_16x8x16<f16>(sum, {cvt(a[0]), cvt(a[1]), cvt(a[2]), cvt(a[3])}, cvt(left), cvt(right));
    else if (half == 0) mma_16x8x32_e4m3(sum, a, left, right);
  }
  CUKILN_DEVICE void add_block_by_steps(const Stage<S>& stage, int block) {
    const int lane = lane_index();
    constexpr int kGroup = S::kTry & 16 ? 4 : kRuns;
#pragma unroll
    for (int first = 0; first < kRuns; first += kGroup) {
      float products[kStrips][kGroup][4] = {};
#pragma unroll(S::kTry & 2 ? 1 : S::kTry & 1 ? 2 : 4)
      for (int step = 0; step < 4; ++step) {
        Blocks a[kStrips];
#pragma unroll
        for (int strip = 0; strip < kStrips; ++strip)
          a[strip] = load_blocks(shared_address(stage.a[block]) + (first_row() + strip * 16) * kBlockBytes + (swizzle128(lane % 16, lane / 16) ^ step * 32));
#pragma unroll
        for (int run = 0; run < kGroup; run += 2) {
          const Blocks b = load_blocks(shared_address(stage.b[block]) + (first_column() + 8 * (first + run)) * kBlockBytes + (swizzle128(lane % 8 + lane / 16 * 8, lane / 8 % 2) ^ step * 32));
#pragma unroll
          for (int i = 0; i < 4 * kStrips; ++i) {
            const int strip = i % kStrips, j = i / kStrips % 2;
            step_product<(S::kTry & 4) != 0>(S::kScaled ? products[strip][run + j] : sums_[strip][first + run + j], a[strip], b[2 * j], b[2 * j + 1], i / kStrips / 2);
          }
        }
      }
#pragma unroll
      for (int i = 0; i < 2 * kStrips * S::kScaled; ++i) {
        const float factor = stage.a_scale[block][first_row() + 8 * i + lane / 4] * stage.b_scale[block];
#pragma unroll
        for (int j = 0; j < 2 * kGroup; ++j) {
          float& sum = sums_[i / 2][first + j / 2][i % 2 * 2 + j % 2];
          sum = fmaf(products[i / 2][j / 2][i % 2 * 2 + j % 2], factor, sum);
        }
      }
    }
  }
  CUKILN_DEVICE void add_block(const Stage<S>& stage, int block) {
    if constexpr ((S::kTry & 8) && kRuns >= 4) return add_block_by_steps(stage, block);
    const int lane = lane_index();
    float factors[kStrips][2];
#pragma unroll
    for (int i = 0; i < 2 * kStrips * S::kScaled; ++i)
      factors[i / 2][i % 2] = stage.a_scale[block][first_row() + 8 * i + lane / 4] * stage.b_scale[block];
#pragma unroll(S::kTry & 2 ? 1 : 2)
    for (int piece = 0; piece < 8; piece += 2 * kSteps) {
      Blocks a[kStrips][kSteps];
#pragma unroll
      for (int i = 0; i < kStrips * kSteps; ++i) {
        const u32 rows = shared_address(stage.a[block]) + (first_row() + i / kSteps * kStripRows) * kBlockBytes;
        a[i / kSteps][i % kSteps] = load_blocks(rows + swizzle128(lane % 16, piece + i % kSteps * 2 + lane / 16));
      }
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        const u32 rows = shared_address(stage.b[block]) + (first_column() + 8 * run) * kBlockBytes;
        Blocks b[kSteps / 2];
#pragma unroll
        for (int i = 0; i < kSteps / 2; ++i) b[i] = load_blocks(rows + swizzle128(lane % 8, piece + 4 * i + lane / 8));
#pragma unroll
        for (int strip = 0; strip < kStrips; ++strip) add_product(sums_[strip][run], a[strip], b, factors[strip]);
      }
    }
  }

  CUKILN_DEVICE void store(const Tile& tile, const Problem& problem) const {
    using Out = typename S::Out;
    constexpr int kRunsPerResult = S::kColumns / S::kOutColumns;
    const int column = tile.column + first_column() / kRunsPerResult + lane_index() % 4 * 2;
    Out* const out = static_cast<Out*>(problem.out) + matrix_of<S>(tile) * problem.out_group_stride + column;
#pragma unroll
    for (int eighth = 0; eighth < 2 * kStrips; ++eighth) {
      const int row = first_row() + 8 * eighth + lane_index() / 4;
#pragma unroll
      for (int run = 0; run < kRuns / kRunsPerResult; ++run) {
        const auto result = [&](int i) {
          const auto* const sums = &sums_[eighth / 2][run * kRunsPerResult];
          const int at = eighth % 2 * 2 + i;
          return S::kGated ? swiglu(sums[0][at], sums[S::kGated][at]) : sums[0][at];
        };
        if (row < tile.rows && column + 8 * run < S::kN) {
          *reinterpret_cast<u32*>(out + (tile.row + row) * problem.out_row_stride + 8 * run) =
              pack_pair<Out>(result(0), result(1));
        }
      }
    }
  }

 private:
  static constexpr int kStrips = S::kPatchRows / kStripRows;
  static constexpr int kRuns = S::kPatchColumns / 8;
  /// A product takes 32 bytes along k.
  static constexpr int kSteps = S::kTry & 1 ? 2 : 4;

  CUKILN_DEVICE static int first_column() { return u32(warp_index()) % S::kPatchesAcross * S::kPatchColumns; }

  CUKILN_DEVICE static void add_product(float (&sums)[4], const Blocks (&a)[kSteps], const Blocks (&b)[kSteps / 2],
                                        const float (&factors)[2]) {
    float product[4] = {};
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const u32 left = b[step / 2][step % 2 * 2], right = b[step / 2][step % 2 * 2 + 1];
      if constexpr (S::kScaled && (S::kTry & 4)) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const auto cvt = [&](u32 four) { u32 r[2]; asm("{ .reg .b16 l, h; mov.b32 {l, h}, %2; cvt.rn.f16x2.e4m3x2 %0, l; cvt.rn.f16x2.e4m3x2 %1, h; }" : "=r"(r[0]), "=r"(r[1]) : "r"(four)); return r[half]; };
          mma_16x8x16<f16>(product, {cvt(a[step][0]), cvt(a[step][1]), cvt(a[step][2]), cvt(a[step][3])}, cvt(left), cvt(right));
        }
      } else if constexpr (S::kScaled) {
        mma_16x8x32_e4m3(product, a[step], left, right);
      } else {
        mma_16x8x16<bf16>(sums, a[step], left, right);
      }
    }
#pragma unroll
    for (int i = 0; i < 4 * S::kScaled; ++i) sums[i] = fmaf(product[i], factors[i / 2], sums[i]);
  }

  float sums_[kStrips][kRuns][4] = {};
};

template <class S>
CUKILN_DEVICE void multiply_tiles(const Shared<S>& shared, const Problem& problem) {
  RingCursor<Shared<S>::kStages> at;
#pragma unroll 1
  for (meet(); shared.stages[at.slot].tile.group != kNoGroup;) {
    const Tile tile = shared.stages[at.slot].tile;
    const bool has_rows = Patch<S>::first_row() < tile.rows;
    Patch<S> patch;
#pragma unroll 1
    for (int block = 0; block < S::kBlocks; block += S::kDepth, at.advance(), meet()) {
      if (!has_rows) continue;
#pragma unroll
      for (int i = 0; i < S::kDepth; ++i) {
        if (S::kBlocks % S::kDepth == 0 || block + i < S::kBlocks) patch.add_block(shared.stages[at.slot], i);
      }
    }
    patch.store(tile, problem);
  }
}

}  // namespace cukiln::gemm::portable

template <class Shape>
__global__ void __launch_bounds__(Shape::kThreads, 1)
    gemm_portable(cukiln::gemm::Matrices a, cukiln::gemm::Matrices b, cukiln::gemm::Matrices up,
                  const __grid_constant__ cukiln::gemm::Problem problem) {
  using namespace cukiln::gemm;
  auto& shared = cukiln::dynamic_shared<portable::Shared<Shape>>();
  cukiln::wait_for_earlier_kernels();
  cukiln::let_next_kernel_start();
  if (threadIdx.x >= Shape::kMultiplierThreads) return portable::load_stages(shared, a, b, up, problem);
  if constexpr (Shape::kForm != Form::batched) check_index<Shape::kForm, Shape::kMultiplierThreads>(problem);
  portable::multiply_tiles(shared, problem);
}
