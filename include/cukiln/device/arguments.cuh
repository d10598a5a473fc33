// What a struct of kernel arguments needs, in a header that both a description and its kernel include.
#pragma once

#include <cukiln/device/fault_sink.cuh>
#include <cukiln/device/tensor_map.cuh>

#ifdef __CUDACC__
#include <cukiln/device/types.cuh>
#endif

namespace cukiln {

/// The host can only point at these.
struct f16;
struct bf16;

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long;
using i64 = long;

}  // namespace cukiln
