// What is made of a token's sums once the slices are added: its logits, or its mixes. Eight lanes take a
// token.
#pragma once

#include "mhc/projection.cuh"
#include "mhc/sinkhorn.cuh"
#include "mhc/split_mixes.cuh"

namespace cukiln {

constexpr int kTokenLanes = 8;

CUKILN_DEVICE float product_of(const Quad* totals, int channel) {
  return totals[1 + channel / 4][channel % 4];
}

template <int kColumns>
CUKILN_DEVICE float normaliser_of(float square_sum, float eps) {
  return rsqrtf(__fmaf_rn(square_sum, 1.0f / kColumns, eps));
}

template <int kStreamCount, int kHiddenSize, int kChannelCount>
struct MakeLogits : LogitsData {
  static constexpr int kStreams = kStreamCount, kHidden = kHiddenSize, kChannels = kChannelCount;
  static constexpr bool kMakesMixes = false;

  CUKILN_DEVICE void finish(const Quad* totals, i64 token, int member) const {
    const float normaliser = normaliser_of<kStreams * kHidden>(totals[0][0], rms_eps);
    for (int channel = member; channel < kChannels; channel += kTokenLanes) {
      logits[token * kChannels + channel] = __fmul_rn(product_of(totals, channel), normaliser);
      if (products != nullptr) products[token * kChannels + channel] = product_of(totals, channel);
    }
    if (square_sums != nullptr && member == 0) square_sums[token] = totals[0][0];
  }
};

template <int kStreamCount, int kHiddenSize>
struct MakeMixes : FinishedMixesData<MixParameters<kStreamCount>> {
  static constexpr int kStreams = kStreamCount, kHidden = kHiddenSize, kChannels = kStreams * (kStreams + 2);
  static constexpr bool kMakesMixes = true;

  using Data = FinishedMixesData<MixParameters<kStreams>>;
  using Data::parameters, Data::out, Data::rms_eps, Data::sinkhorn_eps, Data::sinkhorn_repeat;

  CUKILN_DEVICE void finish(const Quad* totals, i64 token, int member) const {
    const float scale = normaliser_of<kStreams * kHidden>(totals[0][0], rms_eps);
    const auto affine = [&](int channel) {
      return parameters.affine(channel, __fmul_rn(product_of(totals, channel), scale));
    };
    if (member >= kStreams) return;
    if (out.pre != nullptr) out.pre[token * kStreams + member] = parameters.pre(affine(member));
    out.post[token * kStreams + member] = parameters.post(affine(kStreams + member));
    if (member != 0) return;
    SquareMatrix<kStreams> matrix;
#pragma unroll
    for (int i = 0; i < kStreams * kStreams; ++i) matrix.items[i] = affine(2 * kStreams + i);
    matrix.sinkhorn(sinkhorn_repeat, sinkhorn_eps);
    store(out.comb + token * kStreams * kStreams, matrix.items);
  }
};

}  // namespace cukiln
