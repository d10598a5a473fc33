// Adds a shared value to each stream, gated by the similarity of the normalised stream and its key.
//
// A block takes one stream of a few tokens, and keeps that stream's weights in registers. A row stays in
// registers between the sums and the output, so every byte crosses memory once, which bounds the speed.
#include <cukiln/device/reduce.cuh>
#include "common/streams.cuh"
#include "engram/arguments.cuh"

using namespace cukiln;

/// Each (tokens, streams), or all null.
template <int kStreams, int kHidden, bool kAddResidual, bool kHasMask, int kThreads>
__global__ void __launch_bounds__(kThreads)
    engram_gate_fwd(Streams x, Streams k, Streams v, const float* __restrict__ weights,
                    const u8* __restrict__ mask, bf16* out, Saved saved, float eps, float clamp, i64 tokens,
                    int tokens_per_block) {
  constexpr int kPasses = ceil_div(kHidden, kThreads * kStreamRun);
  // A row too long for the registers is read again, from L2.
  constexpr bool kHeld = kPasses <= 4;
  constexpr int kSlots = kHeld ? kPasses : 1;
  constexpr int kWarps = kThreads / kWarpSize;
  __shared__ float partials[2][3][kWarps];

  const int stream = blockIdx.x % kStreams;
  const i64 first = i64{blockIdx.x / kStreams} * tokens_per_block;
  const int count = min(tokens - first, i64{tokens_per_block});
  const auto for_each_run = [](auto visit) {
#pragma unroll kSlots
    for (int pass = 0; pass < kPasses; ++pass) {
      const int column = (pass * kThreads + threadIdx.x) * kStreamRun;
      if (kHidden % (kThreads * kStreamRun) == 0 || column < kHidden) visit(pass % kSlots, column);
    }
  };

  WideRun w[kSlots];
  StoredRun xs[kSlots], ks[kSlots], vs[kSlots];
  const auto read_weights = [&](int slot, int column) {
    w[slot] = load<kStreamRun>(weights + stream * kHidden + column);
  };
  if constexpr (kHeld) for_each_run(read_weights);

  int side = 0;
#pragma unroll 1
  for (int turn = 0; turn < count; ++turn) {
    const i64 token = first + turn;
    if (kHasMask && mask[token] != 0) {
      bf16* const row = out + (token * kStreams + stream) * kHidden;
      if (!kAddResidual || row != x.at(token, stream, 0)) {
        if constexpr (kHeld && kAddResidual)
          for_each_run([&](int slot, int column) { xs[slot] = x.run(token, stream, column); });
        for_each_run([&](int slot, int column) {
          store(row + column, !kAddResidual ? StoredRun{} : kHeld ? xs[slot] : x.run(token, stream, column));
        });
      }
      if (saved.dot != nullptr && threadIdx.x == 0) {
        const i64 at = token * kStreams + stream;
        saved.dot[at] = saved.gate_score[at] = saved.rstd_x[at] = saved.rstd_k[at] = 0;
      }
      continue;
    }
    side ^= 1;
    const auto read_row = [&](int slot, int column) {
      xs[slot] = x.run(token, stream, column);
      ks[slot] = k.run(token, stream, column);
      vs[slot] = v.run(token, 0, column);
    };
    if constexpr (kHeld) for_each_run(read_row);

    float sums[3] = {};
    for_each_run([&](int slot, int column) {
      if constexpr (!kHeld) read_weights(slot, column), read_row(slot, column);
      const WideRun hidden = widen(xs[slot]), key = widen(ks[slot]);
      sums[0] = add_products(sums[0], hidden, hidden);
      sums[1] = add_products(sums[1], key, key);
#pragma unroll
      for (int i = 0; i < kStreamRun; ++i) sums[2] = __fmaf_rn(hidden[i] * key[i], w[slot][i], sums[2]);
    });
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      sums[i] = reduce_lanes(sums[i], Sum{});
      if (lane_index() == 0) partials[side][i][warp_index()] = sums[i];
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      sums[i] = reduce_lanes(lane_index() < kWarps ? partials[side][i][lane_index()] : 0.0f, Sum{});
    }

    const float rstd_x = inverse_rms(sums[0], kHidden, eps), rstd_k = inverse_rms(sums[1], kHidden, eps);
    const float similarity = sums[2] * rstd_x * rstd_k * __frsqrt_rn(float(kHidden));
    // Not fmaxf, which would turn a NaN into the clamp.
    const float magnitude = fabsf(similarity) < clamp ? clamp : fabsf(similarity);
    const float gate = precise_sigmoid(copysignf(__fsqrt_rn(magnitude), similarity));
    const i64 row = token * kStreams + stream;
    for_each_run([&](int slot, int column) {
      if constexpr (!kHeld) read_row(slot, column);
      WideRun result = kAddResidual ? widen(xs[slot]) : WideRun{};
      add_scaled(result, gate, widen(vs[slot]));
      store(out + row * kHidden + column, narrow<bf16>(result));
    });
    if (saved.dot != nullptr && threadIdx.x == 0) {
      saved.dot[row] = sums[2];
      saved.gate_score[row] = gate;
      saved.rstd_x[row] = rstd_x;
      saved.rstd_k[row] = rstd_k;
    }
  }
}
