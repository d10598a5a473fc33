// Plain C++, which host and device both include.
#ifndef CUKILN_DEVICE_TENSOR_MAP_CUH
#define CUKILN_DEVICE_TENSOR_MAP_CUH

namespace cukiln {

/// A TMA descriptor, from `make_tensor_map`. A kernel takes it as `const __grid_constant__
/// cukiln::TensorMap`.
struct alignas(64) TensorMap {
  unsigned long long opaque[16];
};

}  // namespace cukiln

#endif
