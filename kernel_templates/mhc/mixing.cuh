// Reading and writing the streams through their mixes. Every rounding is spelled out, so that each kernel
// that uses these functions gets the same bits.
#pragma once

#include "common/streams.cuh"

namespace cukiln {

/// The run of columns that a thread takes when a grid covers (tokens, hidden) in order.
template <int kHidden>
struct RunOfThread {
  i64 token = u64(global_thread_index()) / (kHidden / kStreamRun);
  int column = u64(global_thread_index()) % (kHidden / kStreamRun) * kStreamRun;
};

/// The sublayer's input: the weighted sum of the streams.
template <int kStreams>
CUKILN_DEVICE StoredRun collapse(const Vector<StoredRun, kStreams>& streams,
                                 const Vector<float, kStreams>& mix) {
  WideRun sum{};
#pragma unroll
  for (int i = 0; i < kStreams; ++i) add_scaled(sum, mix[i], widen(streams[i]));
  return narrow<bf16>(sum);
}

/// How one token's streams are written after a sublayer.
template <int kStreams>
struct PostMix {
  Vector<float, kStreams> post;
  /// By source, then destination.
  Vector<float, kStreams * kStreams> comb;

  static CUKILN_DEVICE PostMix of(const float* post_mix, const float* comb_mix, i64 token) {
    return {load<kStreams>(post_mix + token * kStreams),
            load<kStreams * kStreams>(comb_mix + token * kStreams * kStreams)};
  }

  CUKILN_DEVICE Vector<StoredRun, kStreams> apply(const StoredRun& output,
                                                  const Vector<StoredRun, kStreams>& streams) const {
    Vector<StoredRun, kStreams> mixed;
#pragma unroll
    for (int to = 0; to < kStreams; ++to) {
      WideRun sum = widen(output);
#pragma unroll
      for (int i = 0; i < kStreamRun; ++i) sum[i] = __fmul_rn(post[to], sum[i]);
#pragma unroll
      for (int from = 0; from < kStreams; ++from)
        add_scaled(sum, comb[from * kStreams + to], widen(streams[from]));
      mixed[to] = narrow<bf16>(sum);
    }
    return mixed;
  }
};

}  // namespace cukiln
