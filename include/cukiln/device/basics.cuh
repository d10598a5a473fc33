// Integer types, thread indices and compile-time helpers that every kernel uses.
#pragma once

#include <cukiln/device/arguments.cuh>
#include <cukiln/device/capabilities.cuh>

#define CUKILN_DEVICE __device__ __forceinline__

namespace cukiln {

/// What this kernel may use. Under CUKILN_PORTABLE that is what sm_80 has.
#if defined(__CUDA_ARCH_SPECIFIC__) || defined(__CUDA_ARCH_FEAT_SM90_ALL) ||      \
    defined(__CUDA_ARCH_FEAT_SM100_ALL) || defined(__CUDA_ARCH_FEAT_SM101_ALL) || \
    defined(__CUDA_ARCH_FEAT_SM120_ALL)
constexpr Capabilities kGpu{CUKILN_ARCH / 10, true};
#elif defined(__CUDA_ARCH__)
constexpr Capabilities kGpu{CUKILN_ARCH / 10, false};
#else
constexpr Capabilities kGpu{};
#endif
/// For `if constexpr`.
template <Capability kCapability>
constexpr bool kHas = kGpu.has(kCapability);

constexpr int kWarpSize = 32;
constexpr u32 kFullWarp = 0xFFFFFFFF;

template <class A, class B>
constexpr bool kSameType = false;
template <class A>
constexpr bool kSameType<A, A> = true;

template <class Size, class Step>
__device__ constexpr auto ceil_div(Size size, Step step) {
  return (size + (step - 1)) / step;
}

template <class Size, class Step>
__device__ constexpr auto round_up(Size size, Step step) {
  return ceil_div(size, step) * step;
}

__device__ constexpr int smaller(int a, int b) { return a < b ? a : b; }
__device__ constexpr int larger(int a, int b) { return a < b ? b : a; }

template <class To, class From>
CUKILN_DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From), "bit_cast needs types of one size");
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

CUKILN_DEVICE int lane_index() { return threadIdx.x % kWarpSize; }
/// Where registers are short. From `lane_index`, the compiler would work out its addresses once and spill
/// them.
CUKILN_DEVICE u32 fresh_lane_index() {
  u32 lane;
  asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
  return lane % kWarpSize;
}
CUKILN_DEVICE int warp_index() { return threadIdx.x / kWarpSize; }
CUKILN_DEVICE i64 global_thread_index() { return i64{blockIdx.x} * blockDim.x + threadIdx.x; }

/// A kernel launched with `pdl` calls this before it touches memory that an earlier kernel may use. The
/// launch is early even under CUKILN_PORTABLE, so this goes by the real target.
CUKILN_DEVICE void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Lets the next kernel, if it was launched with `pdl`, start while this one still runs.
CUKILN_DEVICE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

}  // namespace cukiln
