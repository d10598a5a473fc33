// Gathers each token's rows from the expert-major buffer and forms their weighted sum, slot by slot in f32.
//
// A warp owns one piece of a token's row: kUnroll runs of kRun columns a lane. It skips the empty slots and
// keeps kBatch of the others in flight. Memory traffic bounds the speed.
#include <cukiln/device/convert.cuh>
#include <cukiln/device/prefetch.cuh>
#include "moe/ids.cuh"

using namespace cukiln;
using namespace cukiln::moe;

/// About twice the warps that a large GPU runs at once.
constexpr u32 kWarpsAhead = 8192;

/// With `kAddsToOut`, what `out` holds is the last term of each sum.
template <class In, class Out, int kHidden, int kTopk, int kRun, int kUnroll, int kBatch, int kThreads,
          bool kAddsToOut = false>
__global__ void __launch_bounds__(kThreads) reduce_fused(ReduceArguments arguments) {
  constexpr int kStep = kWarpSize * kRun;
  constexpr u32 kPieces = ceil_div(kHidden, kUnroll * kStep);
  const int lane = lane_index();
  const i64 token = u64(global_thread_index()) / kWarpSize / kPieces;
  const int column = u64(global_thread_index()) / kWarpSize % kPieces * kUnroll * kStep + lane * kRun;
  const auto inside = [&](int i) { return kHidden % (kUnroll * kStep) == 0 || column + i * kStep < kHidden; };
  wait_for_earlier_kernels();
  let_next_kernel_start();
  if (token >= arguments.tokens) return;

  // A warp waits for its positions and then for its rows. This spares a later one the first trip to memory.
  const i64 later = token + ceil_div(kWarpsAhead, kPieces);
  if (column == 0 && later < arguments.tokens) {
    prefetch_to_l2(&at_slot(arguments.token_topk_to_pos, later, 0));
    if (arguments.topk_weights.data != nullptr) prefetch_to_l2(&at_slot(arguments.topk_weights, later, 0));
  }

  const float out_factor = arguments.sf != nullptr ? *arguments.sf : 1.0f;
  Out* const out = static_cast<Out*>(arguments.out) + token * arguments.out_stride + column;
  Vector<Out, kRun> held[kUnroll];
#pragma unroll
  for (int i = 0; i < kUnroll; ++i) {
    if (kAddsToOut && inside(i)) held[i] = load<kRun>(out + i * kStep);
  }
  // Without logits the weight is the sigmoid of infinity.
  const float held_logit = kAddsToOut && arguments.out_logits != nullptr ? float(arguments.out_logits[token])
                                                                         : __int_as_float(0x7F800000);

  Vector<float, kRun> sums[kUnroll] = {};
#pragma unroll 1
  for (int first = 0; first < kTopk; first += kWarpSize) {
    const bool has_slot = first + lane < kTopk;
    const int given = has_slot ? at_slot(arguments.token_topk_to_pos, token, first + lane) : -1;
    const float weight = has_slot && arguments.topk_weights.data != nullptr
                             ? at_slot(arguments.topk_weights, token, first + lane)
                             : 1.0f;
    const int row = checked_id(given, arguments.capacity, arguments.faults);

    for (u32 slots = __ballot_sync(kFullWarp, row >= 0); slots != 0;) {
      Vector<In, kRun> values[kBatch][kUnroll];
      float row_factors[kBatch];
      int owners[kBatch];
#pragma unroll
      for (int b = 0; b < kBatch; ++b) {
        owners[b] = take_lane(slots);
        const i64 source = __shfl_sync(kFullWarp, row, owners[b]);
        const bool taken = b == 0 || owners[b] >= 0;
        const In* x = static_cast<const In*>(arguments.x) + source * arguments.x_stride + column;
#pragma unroll
        for (int i = 0; i < kUnroll; ++i) {
          if (taken && inside(i)) values[b][i] = load<kRun>(x + i * kStep);
        }
        row_factors[b] = taken && arguments.x_sf != nullptr ? arguments.x_sf[source] : 1.0f;
      }
#pragma unroll
      for (int b = 0; b < kBatch; ++b) {
        if (b > 0 && owners[b] < 0) break;
        const float factor = __fmul_rn(__shfl_sync(kFullWarp, weight, owners[b]), row_factors[b]);
#pragma unroll
        for (int i = 0; i < kUnroll; ++i) {
          const auto wide = widen(values[b][i]);
#pragma unroll
          for (int j = 0; j < kRun; ++j) sums[i][j] = __fmaf_rn(wide[j], factor, sums[i][j]);
        }
      }
    }
  }

#pragma unroll
  for (int i = 0; i < kUnroll; ++i) {
    if constexpr (kAddsToOut) {
      const float weight = 1 / (1 + expf(-held_logit));
      const auto wide = widen(held[i]);
#pragma unroll
      for (int j = 0; j < kRun; ++j) sums[i][j] = __fmaf_rn(wide[j], weight, sums[i][j]);
    }
    if constexpr (kSameType<Out, e4m3>) {
#pragma unroll
      for (int j = 0; j < kRun; ++j) sums[i][j] = __fmul_rn(sums[i][j], out_factor);
    }
    if (inside(i)) store(out + i * kStep, narrow<Out>(sums[i]));
  }
}
