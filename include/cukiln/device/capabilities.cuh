// What a target's kernels may use. Plain C++, which host and device both include.
#pragma once

namespace cukiln {

enum class Capability {
  abs_min_max,       ///< `min` and `max` of magnitudes in one instruction
  fp8_conversion,    ///< between f32 or f16 and e4m3
  bf16_arithmetic,   ///< products and comparisons of bf16 pairs
  stmatrix,          ///< storing tensor-core fragments
  dependent_launch,  ///< starting while the kernel before still runs
  clusters,          ///< of blocks that reach each other's shared memory
  tma,               ///< tile copies by the tensor memory accelerator, and their barriers and fences
  wgmma,             ///< Hopper's warpgroup product, and moving registers between warpgroups
  fp4_conversion,    ///< between f32 or f16 and e2m1
};

/// A kernel reads `kGpu`, and a planner `Plan::capabilities`.
struct Capabilities {
  /// `sm` is 90 for compute capability 9.0, and `is_specific` the "a" of sm_90a.
  int sm;
  bool is_specific;

#ifdef __CUDACC__
  __host__ __device__
#endif
      constexpr bool
      has(Capability capability) const {
    switch (capability) {
      case Capability::abs_min_max:
        return sm >= 86;
      case Capability::fp8_conversion:
        return sm >= 89;
      case Capability::wgmma:
        return sm == 90 && is_specific;
      case Capability::fp4_conversion:
        return sm >= 100 && is_specific;
      default:
        return sm >= 90;
    }
  }
};

}  // namespace cukiln
