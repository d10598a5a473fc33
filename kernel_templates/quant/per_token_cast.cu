// Quantises each run of kGroup columns of a row with a scale of its own.
//
// A thread holds 16 neighbouring values. The lanes of a group agree on its maximum by shuffles; a group
// that is a whole row takes a block. Every byte crosses memory once, and that bounds the speed.
#include "device/quantiser.cuh"
#include "device/reduce.cuh"

using namespace cukiln;

constexpr int kRun = 16;

template <class In, class Format, int kHidden, int kGroup, bool kRoundScale, bool kPacked, int kAlignment,
          int kThreads>
__global__ void __launch_bounds__(kThreads)
    per_token_cast(const In* __restrict__ x, i64 x_stride, u8* __restrict__ out, Scales<kPacked> scales,
                   i64 rows) {
  constexpr int kGroups = ceil_div(kHidden, kGroup);
  constexpr int kThreadsPerRow = kGroups * kGroup / kRun;
  constexpr int kRowBytes = kHidden * Format::kBits / 8;
  const i64 row = global_thread_index() / kThreadsPerRow;
  const int column = global_thread_index() % kThreadsPerRow * kRun;
  const bool inside = row < rows && column < kHidden;
  const int valid = kHidden % kRun == 0 ? kRun : kHidden - column;

  Vector<In, kRun> given{};
  if (inside) given = load_first<kRun, kAlignment>(x + row * x_stride + column, valid);
  const auto values = widen(given);
  const auto block =
      block_scale<Format, kRoundScale>(reduce_lanes<kGroup / kRun>(max_magnitude(values), Max{}));
  if (!inside) return;
  store_first<access_bytes(kRowBytes)>(out + row * kRowBytes + column * Format::kBits / 8,
                                       quantise<Format>(values, block.multiplier), valid * Format::kBits / 8);
  if (column % kGroup == 0) scales.store(row, column / kGroup, kGroups, block.scale);
}

template <class In, class Format, int kHidden, int kGroup, bool kRoundScale, bool kPacked, int kAlignment,
          int kThreads>
__global__ void __launch_bounds__(kThreads)
    per_row_cast(const In* __restrict__ x, i64 x_stride, u8* __restrict__ out, Scales<kPacked> scales, i64) {
  constexpr int kPasses = ceil_div(kHidden, kThreads * kRun);
  // A row too long for the registers is read again, from L2.
  constexpr bool kHeld = kPasses <= 2;
  const i64 row = blockIdx.x;
  const auto column_of = [](int pass) { return (pass * kThreads + int(threadIdx.x)) * kRun; };
  const auto read = [&](int pass) {
    return widen(load<kRun, kAlignment>(x + row * x_stride + column_of(pass)));
  };

  Vector<float, kRun> held[kHeld ? kPasses : 1];
  float amax = 0;
#pragma unroll 2
  for (int pass = 0; pass < kPasses; ++pass) {
    if (column_of(pass) < kHidden) amax = fmaxf(amax, max_magnitude(held[kHeld ? pass : 0] = read(pass)));
  }
  __shared__ float partials[kThreads / kWarpSize];
  const auto block = block_scale<Format, kRoundScale>(reduce_block<kThreads>(amax, Max{}, partials));
#pragma unroll 2
  for (int pass = 0; pass < kPasses; ++pass) {
    if (column_of(pass) >= kHidden) break;
    store(out + (row * kHidden + column_of(pass)) * Format::kBits / 8,
          quantise<Format>(kHeld ? held[kHeld ? pass : 0] : read(pass), block.multiplier));
  }
  if (threadIdx.x == 0) scales.store(row, 0, 1, block.scale);
}
