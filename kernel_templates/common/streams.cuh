// The residual streams of a token, read and written in runs of 16 bytes.
#pragma once

#include <cukiln/device/convert.cuh>

#include "common/arguments.cuh"

namespace cukiln {

using StoredRun = Vector<bf16, kStreamRun>;
using WideRun = Vector<float, kStreamRun>;

/// For a kernel that mostly reads: these lines then replace each other in L2, and not lines that are dirty.
CUKILN_DEVICE StoredRun load_evicting_first(const bf16* source) {
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  Vector<u32, 4> words;
  asm("ld.global.L2::cache_hint.v4.b32 {%0, %1, %2, %3}, [%4], %5;"
      : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
      : "l"(source), "l"(policy));
  return bit_cast<StoredRun>(words);
}

struct Streams : StreamsData {
  CUKILN_DEVICE const bf16* at(i64 token, int stream, int column) const {
    return data + token * token_stride + stream * stream_stride + column;
  }
  CUKILN_DEVICE StoredRun run(i64 token, int stream, int column) const {
    return load<kStreamRun>(at(token, stream, column));
  }
  template <int kStreams, bool kEvictFirst = false>
  CUKILN_DEVICE Vector<StoredRun, kStreams> runs(i64 token, int column) const {
    Vector<StoredRun, kStreams> all;
#pragma unroll
    for (int stream = 0; stream < kStreams; ++stream) {
      all[stream] = kEvictFirst ? load_evicting_first(at(token, stream, column)) : run(token, stream, column);
    }
    return all;
  }
};

/// Writes the same columns of every stream of a packed (tokens, streams, hidden) tensor.
template <int kHidden, int kStreams>
CUKILN_DEVICE void store_runs(bf16* tensor, i64 token, int column, const Vector<StoredRun, kStreams>& runs) {
#pragma unroll
  for (int stream = 0; stream < kStreams; ++stream) {
    store(tensor + (token * kStreams + stream) * kHidden + column, runs[stream]);
  }
}

template <int kCount>
CUKILN_DEVICE float add_products(float sum, const Vector<float, kCount>& a, const Vector<float, kCount>& b) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) sum = __fmaf_rn(a[i], b[i], sum);
  return sum;
}

template <int kCount>
CUKILN_DEVICE void add_scaled(Vector<float, kCount>& sums, float scale, const Vector<float, kCount>& values) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) sums[i] = __fmaf_rn(scale, values[i], sums[i]);
}

/// Within one unit in the last place, in one instruction. Subnormals count as zero.
CUKILN_DEVICE float quick_reciprocal(float value) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

/// Within about one unit in the last place, and finite for every logit.
CUKILN_DEVICE float precise_sigmoid(float logit) { return __frcp_rn(__fadd_rn(1.0f, expf(-logit))); }

CUKILN_DEVICE float inverse_rms(float square_sum, int count, float eps) {
  return __frcp_rn(__fsqrt_rn(__fadd_rn(__fdiv_rn(square_sum, float(count)), eps)));
}

}  // namespace cukiln
