// RMS normalisation, with an optional residual before it and an optional cast to e4m3 after it.
//
// A block keeps one row in registers, so every byte crosses memory once, which bounds the speed.
#include "norm/row.cuh"

using namespace cukiln;
using namespace cukiln::norm;

/// The e4m3 result; none if `kGroup` is 0. `kInterleavedRows` is that of the second copy of the scales, or 0.
template <int kGroup, bool kRoundScale, ScaleStorage kStorage, int kInterleavedRows>
struct Cast {
  template <class R>
  static CUKILN_DEVICE void write(const ForwardArguments& at, u32 batch, u32 token, int run,
                                  const typename R::Stored& values) {
    if constexpr (kGroup != 0) {
      const BlockScale block = block_scale<FormatE4m3, kRoundScale, kStorage>(
          reduce_lanes<kGroup / R::kRun>(max_magnitude(values), Max{}), at.amax_floor);
      R::write(R::template start<u8>(at.out_fp8, token, batch), run,
               quantise<FormatE4m3>(widen(values), block.multiplier));
      const u32 column = R::column(run);
      if (!R::has(run) || column % kGroup != 0) return;
      constexpr int kGroups = ceil_div(R::kHidden, kGroup);
      Scales<kStorage> scales{at.scales};
      scales.words =
          reinterpret_cast<u32*>(reinterpret_cast<u8*>(scales.words) + batch * at.scales_batch_stride);
      scales.store(token, column / kGroup, kGroups, block.scale);
      if constexpr (kInterleavedRows != 0) {
        const u32 place = token % kInterleavedRows;
        const i64 row = i64{token / kInterleavedRows} * round_up(kInterleavedRows, 128) + place / 128 * 128 +
                        place % 32 * 4 + place % 128 / 32;
        Scales<ScaleStorage::packed>{at.interleaved_scales}.store(row, column / kGroup, kGroups, block.scale);
      }
    }
  }
};

template <class R, bool kHasWeight, bool kHasResidual, bool kWritesOut, bool kWritesBf16, class Quantiser>
__global__ void __launch_bounds__(R::kThreads) rms_fwd(const __grid_constant__ ForwardArguments at) {
  using T = typename R::T;
  __shared__ float partials[R::kThreads / kWarpSize];
  const u32 batch = blockIdx.y, token = blockIdx.x;
  typename R::Stored z[R::kRuns], residuals[R::kRuns];
#pragma unroll
  for (int run = 0; run < R::kRuns; ++run) {
    z[run] = R::read(R::start(at.x, token, batch), run);
    if constexpr (kHasResidual) residuals[run] = R::read(R::start(at.residual, token, batch), run);
  }
  float squares = 0;
#pragma unroll
  for (int run = 0; run < R::kRuns; ++run) {
    if constexpr (kHasResidual) {
      typename R::Wide sums = widen(z[run]);
#pragma unroll
      for (int i = 0; i < R::kRun; ++i) sums[i] = __fadd_rn(sums[i], widen(residuals[run])[i]);
      z[run] = narrow<T>(sums);
      R::write(R::start(at.residual_out, token, batch), run, z[run]);
    }
#pragma unroll
    for (const float value : widen(z[run]).items) squares = __fmaf_rn(value, value, squares);
  }
  const float rstd =
      rsqrtf(__fmaf_rn(reduce_block<R::kThreads>(squares, Sum{}, partials), 1.0f / R::kHidden, at.eps));
  if (at.rstd != nullptr && threadIdx.x == 0) at.rstd[i64{batch} * at.tokens + token] = rstd;

#pragma unroll
  for (int run = 0; run < R::kRuns; ++run) {
    const typename R::Wide normalised = multiply(widen(z[run]), rstd);
    const auto y =
        narrow<T>(kHasWeight ? multiply(normalised, multiply(R::gains(R::read(at.weight, run)), at.out_scale))
                             : multiply(normalised, at.out_scale));
    if constexpr (kWritesOut) R::write(R::start(at.out, token, batch), run, y);
    if constexpr (kWritesBf16)
      R::write(R::template start<bf16>(at.out_bf16, token, batch), run, narrow<bf16>(widen(y)));
    Quantiser::template write<R>(at, batch, token, run, y);
  }
}
