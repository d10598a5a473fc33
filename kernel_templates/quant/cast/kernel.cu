// Converts elements with no scale.
//
// A thread takes a few runs, a block apart, whose wider side is one access. Memory bounds the speed.
#include <cukiln/device/streaming.cuh>

#include "common/stochastic.cuh"

using namespace cukiln;

template <class From, class To, bool kStochastic, int kRun, int kRuns, int kThreads, bool kAligned>
__global__ void __launch_bounds__(kThreads)
    cast(const typename From::Unit* x, typename To::Unit* out, i64 count, u32 seed) {
  constexpr int kAlignment = kAligned ? 16 : 1;
  constexpr int kReadAlignment = larger(kAlignment, sizeof *x),
                kWriteAlignment = larger(kAlignment, sizeof *out);
  const i64 first = (i64{blockIdx.x} * kRuns * kThreads + threadIdx.x) * kRun;
  const auto convert = [&](const auto& run, i64 at) {
    const auto values = widen(From::decode(run));
    if constexpr (kStochastic) return To::encode(round_stochastically<To>(values, at, seed));
    return To::encode(values);
  };
  if ((blockIdx.x + i64{1}) * kRuns * kThreads * kRun > count) {
#pragma unroll 1
    for (i64 at = first; at < count; at += kThreads * kRun) {
      const int valid = min(count - at, i64{kRun});
      store_first<kWriteAlignment>(out + at, convert(load_first<kRun, kReadAlignment>(x + at, valid), at),
                                   valid);
    }
    return;
  }
  Vector<typename From::Unit, kRun> runs[kRuns];
#pragma unroll
  for (int i = 0; i < kRuns; ++i)
    runs[i] = load_read_only<kRun, kReadAlignment>(x + first + i * kThreads * kRun);
#pragma unroll
  for (int i = 0; i < kRuns; ++i)
    store<kWriteAlignment>(out + first + i * kThreads * kRun, convert(runs[i], first + i * kThreads * kRun));
}
