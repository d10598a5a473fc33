// SwiGLU as a source: silu(gate) * linear, from the two halves of a row.
#pragma once

#include "common/clamp.cuh"
#include "common/silu.cuh"
#include "quant/sources.cuh"

namespace cukiln {

template <int kCount>
struct Swiglu {
  /// After clamping.
  Vector<float, kCount> gates, linears;
  Vector<float, kCount> sigmoid;
  Vector<float, kCount> values;
};

template <bool kClamped, int kCount>
CUKILN_DEVICE void clamp_terms(Vector<float, kCount>& gates, Vector<float, kCount>& linears, float limit) {
#pragma unroll
  for (int i = 0; i < kCount && kClamped; ++i) {
    gates[i] = at_most(gates[i], limit);
    linears[i] = within(linears[i], limit);
  }
}

template <bool kClamped, int kCount>
CUKILN_DEVICE Swiglu<kCount> swiglu(Vector<float, kCount> gates, Vector<float, kCount> linears, float limit) {
  clamp_terms<kClamped>(gates, linears, limit);
  const auto activations = activations_of(gates);
  return {gates, linears, activations.sigmoid, multiply(activations.silu, linears)};
}

template <class Format, int kCount, bool kClamped>
struct SwigluRun {
  PlainRun<Format, kCount> gates, linears;
  float limit;

  /// In pieces, since the terms of a whole run would take many registers.
  CUKILN_DEVICE Vector<float, kCount> values() const {
    constexpr int kPiece = smaller(kCount, 4);
    using Pieces = Vector<PlainRun<Format, kPiece>, kCount / kPiece>;
    Vector<Vector<float, kPiece>, kCount / kPiece> results;
#pragma unroll
    for (int i = 0; i < kCount / kPiece; ++i) {
      results[i] =
          swiglu<kClamped>(bit_cast<Pieces>(gates)[i].values(), bit_cast<Pieces>(linears)[i].values(), limit)
              .values;
    }
    return bit_cast<Vector<float, kCount>>(results);
  }
};

template <bool kClamped>
__device__ __noinline__ Vector<u32, 2> exact_swiglu_in_bf16(SwigluRun<FormatOf<bf16>, 4, kClamped> run) {
  return bit_cast<Vector<u32, 2>>(narrow<bf16>(run.values()));
}

/// An estimate rounds to the same bf16 unless it lies beside a tie, as one in 2,000 does.
template <bool kClamped>
CUKILN_DEVICE Vector<u32, 2> swiglu_in_bf16(const SwigluRun<FormatOf<bf16>, 4, kClamped>& run,
                                            bool is_estimable) {
  constexpr u32 kMargin = kSiluEstimateError + 2, kTieToMargin = (0x8000 + kMargin) * 0x10001;
  Vector<float, 4> gates = run.gates.values(), values = run.linears.values();
  clamp_terms<kClamped>(gates, values, run.limit);
#pragma unroll
  for (int i = 0; i < 4; ++i) values[i] = __fmul_rn(estimate_silu(gates[i]), values[i]);
  const auto bits = bit_cast<Vector<u32, 4>>(values);
  u32 nearest = is_estimable ? 2 * kMargin * 0x10001 : 0;
#pragma unroll
  for (int i = 0; i < 4; i += 2)
    nearest = __viaddmin_u16x2(__byte_perm(bits[i], bits[i + 1], 0x5410), kTieToMargin, nearest);
  if (nearest != 2 * kMargin * 0x10001) [[unlikely]]
    return exact_swiglu_in_bf16(run);
  return bit_cast<Vector<u32, 2>>(narrow<bf16>(values));
}

/// Column-wise casts quantise the activation as the input's dtype would hold it.
template <class Format, int kCount, bool kClamped>
CUKILN_DEVICE PlainRun<Format, kCount> evaluate(const SwigluRun<Format, kCount, kClamped>& run) {
  if constexpr (kSameType<Format, FormatOf<bf16>> && kCount % 4 == 0) {
    using Pieces = Vector<PlainRun<Format, 4>, kCount / 4>;
    const bool is_estimable = run.gates.amax() <= kEstimableGate;
    Vector<Vector<u32, 2>, kCount / 4> results;
#pragma unroll
    for (int i = 0; i < kCount / 4; ++i)
      results[i] = swiglu_in_bf16<kClamped>(
          {bit_cast<Pieces>(run.gates)[i], bit_cast<Pieces>(run.linears)[i], run.limit}, is_estimable);
    return bit_cast<PlainRun<Format, kCount>>(results);
  } else {
    return PlainRun<Format, kCount>::of(Format::encode(run.values()));
  }
}

template <class Half, bool kClamped>
struct SwigluSource : SwigluData<Half> {
  template <int kRun, int kRows>
  CUKILN_DEVICE SwigluRun<typename Half::Format, kRun, kClamped> fetch(Spot<kRun, kRows> spot) const {
    return {this->gates.fetch(spot), this->linears.fetch(spot), this->limit};
  }
};

struct RoutingWeights : RoutingData {
  /// Negative for a row that belongs to no token.
  CUKILN_DEVICE int slot_of(int row) const { return pos_to_slot[row] < slots ? pos_to_slot[row] : -1; }
  CUKILN_DEVICE float weight_of(int slot) const { return slot >= 0 ? weights[slot] : 0.0f; }
  CUKILN_DEVICE bool has_bad_slot(int row) const { return pos_to_slot[row] >= slots; }
};

struct ExpertRows : ExpertRowsData {
  /// The whole warp must call it, with rows that lie close together.
  CUKILN_DEVICE bool is_padding(int row) const {
    bool is_live = false;
    const int last = __reduce_max_sync(kFullWarp, row);
#pragma unroll 1
    for (int asked = __reduce_min_sync(kFullWarp, row); asked <= last; ++asked) {
      // No expert starts between this and the row.
      const int start = __popc(alignment) == 1 ? asked & -alignment : asked / alignment * alignment;
      bool is_owned = false;
#pragma unroll 1
      for (int expert = lane_index(); expert < experts; expert += kWarpSize)
        is_owned |= (asked < __ldg(ends + expert)) & ((expert == 0 ? 0 : __ldg(ends + expert - 1)) <= start);
      is_live |= __any_sync(kFullWarp, is_owned) && asked == row;
    }
    return !is_live;
  }

  CUKILN_DEVICE float weight_of(int row) const { return __fmul_rn(__ldg(weights + row), factor); }

  /// By one block.
  CUKILN_DEVICE void check(int rows) const {
    for (int expert = threadIdx.x; expert < experts; expert += blockDim.x) {
      if (ends[expert] > rows || ends[expert] < (expert == 0 ? 0 : ends[expert - 1]))
        report(faults, FaultCause::bad_offsets);
    }
  }
};

}  // namespace cukiln
