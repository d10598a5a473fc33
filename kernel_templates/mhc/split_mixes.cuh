// From a token's logits to its mixes: the first kStreams channels give the read weights, the next kStreams
// the write weights, and the rest the logits of the matrix that mixes the streams.
#pragma once

#include "common/streams.cuh"
#include "mhc/arguments.cuh"

namespace cukiln {

template <int kStreams>
struct MixParameters : MixParametersData {
  enum Group { kPre, kPost, kComb };
  static CUKILN_DEVICE int group_of(int channel) { return min(channel / kStreams, int{kComb}); }

  static CUKILN_DEVICE float sigmoid(float affine) {
    return quick_reciprocal(__fadd_rn(1.0f, __expf(-affine)));
  }
  static CUKILN_DEVICE float affine(float logit, float factor, float offset) {
    return __fmaf_rn(logit, factor, offset);
  }
  CUKILN_DEVICE float affine(int channel, float logit) const {
    return affine(logit, scale[group_of(channel)], base[channel]);
  }
  CUKILN_DEVICE float pre(float affine) const { return __fadd_rn(sigmoid(affine), pre_eps); }
  CUKILN_DEVICE float post(float affine) const { return __fmul_rn(sigmoid(affine), post_mult); }
};

template <int kStreams, class Float>
struct Mixes : MixesData<Float> {
  using MixesData<Float>::pre, MixesData<Float>::post, MixesData<Float>::comb;

  CUKILN_DEVICE Float& at(i64 token, int channel) const {
    if (channel < kStreams) return pre[token * kStreams + channel];
    if (channel < 2 * kStreams) return post[token * kStreams + channel - kStreams];
    return comb[token * kStreams * kStreams + channel - 2 * kStreams];
  }
};

}  // namespace cukiln
