// Single instructions of the special-function unit. Each is within two units in the last place, and reads
// and writes subnormal numbers as zero.
#pragma once

#include <cukiln/device/basics.cuh>

namespace cukiln {

constexpr float kLog2E = 1.4426950408889634F;

CUKILN_DEVICE float approximate_exp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

CUKILN_DEVICE float approximate_reciprocal(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

CUKILN_DEVICE float approximate_rsqrt(float x) {
  float result;
  asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

}  // namespace cukiln
