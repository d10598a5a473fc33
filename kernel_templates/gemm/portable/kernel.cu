// out = a * transpose(b) without TMA or WGMMA, in all the forms of sm90/kernel.cu: bf16 from sm_80 on, and
// e4m3 from sm_89.
//
// One persistent block runs on each SM. Four warps copy operands and scales through a ring of stages. The
// others each own a patch of the tile, and skip it if a group's end leaves it empty. All meet once for each
// stage: it has then arrived, and the one before can be overwritten. In e4m3 each block's sum starts from
// zero and is added, scaled, in f32. Blocks are added in order, so a row's result does not depend on the
// tiling.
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

  CUKILN_DEVICE void add_stage(const Stage<S>& stage, int first_block) {
    if constexpr (S::kScaled) {
      // The blocks' sums do not depend on each other, so they advance together.
      Sums products[S::kDepth] = {};
#pragma unroll kUnrolledSteps
      for (int step = 0; step < kSteps; ++step) {
#pragma unroll
        for (int block = 0; block < S::kDepth; ++block) add_step(products[block], stage, block, step);
      }
#pragma unroll
      for (int block = 0; block < S::kDepth; ++block) {
        if (S::kBlocks % S::kDepth == 0 || first_block + block < S::kBlocks)
          add_scaled(products[block], stage, block);
      }
    } else {
#pragma unroll
      for (int step = 0; step < S::kDepth * kSteps; ++step)
        add_step(sums_, stage, step / kSteps, step % kSteps);
    }
  }

  CUKILN_DEVICE void store(const Tile& tile, const Problem& problem) const {
    using Out = typename S::Out;
    constexpr int kRunsPerResult = S::kColumns / S::kOutColumns;
    const int column = tile.column + first_column() / kRunsPerResult + lane_index() % 4 * 2;
    Out* const out = static_cast<Out*>(problem.out) + matrix_of<S>(tile) * problem.out_group_stride + column;
#pragma unroll
    for (int block_row = 0; block_row < 2 * kStrips; ++block_row) {
      const int row = first_row() + 8 * block_row + lane_index() / 4;
#pragma unroll
      for (int run = 0; run < kRuns / kRunsPerResult; ++run) {
        const auto result = [&](int i) {
          const auto* const sums = &sums_[block_row / 2][run * kRunsPerResult];
          const int at = block_row % 2 * 2 + i;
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
  /// Along k, in one product.
  static constexpr int kStepBytes = 32;
  static constexpr int kSteps = kBlockBytes / kStepBytes;
  /// The largest patch has no registers for a second step's operands.
  static constexpr int kUnrolledSteps = kStrips * kRuns < 8 ? kSteps : 1;
  /// Hopper and sm_100 have no FP8 `mma.sync` of their own, and the assembler's stand-in is the slower one.
  static constexpr bool kWidens = __CUDA_ARCH__ >= 900 && __CUDA_ARCH__ < 1100;

  using Sums = float[kStrips][kRuns][4];

  CUKILN_DEVICE static int first_column() { return u32(warp_index()) % S::kPatchesAcross * S::kPatchColumns; }

  CUKILN_DEVICE static void add_step(Sums& sums, const Stage<S>& stage, int block, int step) {
    const u32 lane = lane_index();
    const auto load = [&](const u8* rows, int row, int piece) {
      return load_blocks(shared_address(rows) + (swizzle128(row, piece) ^ step * kStepBytes));
    };
    Blocks a[kStrips];
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip)
      a[strip] =
          load(stage.a[block] + (first_row() + strip * kStripRows) * kBlockBytes, lane % 16, lane / 16);
    Blocks two_runs;
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      if (run % 2 == 0) {
        two_runs = load(stage.b[block] + (first_column() + 8 * run) * kBlockBytes,
                        lane % 8 + (kRuns > 1 ? lane / 16 * 8 : 0), lane / 8 % 2);
      }
      const u32 left = two_runs[run % 2 * 2], right = two_runs[run % 2 * 2 + 1];
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) {
        if constexpr (!S::kScaled) {
          mma_16x8x16<bf16>(sums[strip][run], a[strip], left, right);
        } else if constexpr (kWidens) {
          mma_16x8x32_e4m3_as_f16(sums[strip][run], a[strip], left, right);
        } else {
          mma_16x8x32_e4m3(sums[strip][run], a[strip], left, right);
        }
      }
    }
  }

  CUKILN_DEVICE void add_scaled(const Sums& products, const Stage<S>& stage, int block) {
#pragma unroll
    for (int block_row = 0; block_row < 2 * kStrips; ++block_row) {
      const float factor =
          stage.a_scale[block][first_row() + 8 * block_row + lane_index() / 4] * stage.b_scale[block];
#pragma unroll
      for (int i = 0; i < 2 * kRuns; ++i) {
        const int strip = block_row / 2, run = i / 2, at = block_row % 2 * 2 + i % 2;
        sums_[strip][run][at] = fmaf(products[strip][run][at], factor, sums_[strip][run][at]);
      }
    }
  }

  Sums sums_ = {};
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
      if (has_rows) patch.add_stage(shared.stages[at.slot], block);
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
