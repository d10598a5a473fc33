// Builds a large call on the GPU by repeating a small one.
#pragma once

#include "every_operation.hpp"

namespace cukiln::test {

inline constexpr const char* kRepeatSource = R"cuda(
struct View { char* data; int dtype, rank, device; long shape[6], strides[6]; };
// Fills `to` from `from`, wrapping around along each axis.
template <class Element>
__global__ void repeat(View to, View from, long count) {
  for (long flat = blockIdx.x * 256L + threadIdx.x; flat < count; flat += gridDim.x * 256L) {
    long rest = flat, to_offset = 0, from_offset = 0;
    for (int axis = to.rank - 1; axis >= 0; rest /= to.shape[axis--]) {
      to_offset += rest % to.shape[axis] * to.strides[axis];
      from_offset += rest % to.shape[axis] % from.shape[axis] * from.strides[axis];
    }
    reinterpret_cast<Element*>(to.data)[to_offset] = reinterpret_cast<Element*>(from.data)[from_offset];
  }
}
)cuda";

inline void repeat_into(const TensorView& to, const TensorView& from) {
  constexpr DType kOfSize[] = {DType::u8, DType::u16, DType::u32, DType::u64};
  runtime()
      .kernel(Template::from_string(kRepeatSource)
                  .specialize("repeat", kOfSize[__builtin_ctz(size_of(to.dtype))]))
      .launch({.grid = 4096, .block = 256}, to, from, to.numel());
}

/// The one axis along which `large` is `small` repeated, or -1.
inline int repeated_axis(const TensorView& large, const TensorView& small, std::int64_t repeats) {
  for (int axis = 0; axis < large.rank; ++axis) {
    if (large.shape[axis] == small.shape[axis] * repeats && large.numel() == small.numel() * repeats)
      return axis;
  }
  return -1;
}

class RepeatedRowsTest : public OperationGpuTest {
 protected:
  /// Runs `repeats` copies of the block, and compares the results of some of them with the block's own.
  testing::Comparison run_repeated(const HostCase& block, const HostCase& alone, std::int64_t repeats,
                                   std::initializer_list<std::int64_t> checked, Runtime& on = runtime(),
                                   bool exactly = false) const {
    const std::int64_t rows = block.call().values.bits(op.leading_count()->index);
    kit::ShapeOnlyCall large(op, with_count("", rows * repeats));
    std::vector<testing::DeviceTensor> memory;
    for (const kit::TensorInfo* info : op.tensors()) {
      for (std::size_t item = 0; item < large.views[info->index].size(); ++item) {
        TensorView& view = large.views[info->index][item];
        view = memory.emplace_back(view).view();
        if (info->role == kit::TensorRole::output) continue;
        testing::DeviceTensor small(block.view(info->name, item));
        small.upload(block.view(info->name, item));
        repeat_into(view, small.view());
        synchronize(nullptr);
      }
    }
    const DeviceBuffer workspace(kit::workspace_bytes(on, nullptr, op, large.call.values));
    large.call.workspace = {workspace.data(), workspace.size()};
    kit::run(on, nullptr, large.call);

    for (const std::int64_t copy : checked) {
      const HostCase found(alone);
      for (const kit::TensorInfo* info : op.tensors()) {
        for (std::size_t item = 0; item < large.views[info->index].size(); ++item) {
          const TensorView& host = found.view(info->name, item);
          TensorView part = large.views[info->index][item];
          const int axis = repeated_axis(part, host, repeats);
          if (axis < 0) continue;
          part.shape[axis] = host.shape[axis];
          part.data = static_cast<char*>(part.data) +
                      copy * host.shape[axis] * part.strides[axis] * size_of(part.dtype);
          const testing::DeviceTensor gathered(host);
          repeat_into(gathered.view(), part);
          host::copy(gathered.download().view(), host);
        }
      }
      if (testing::Comparison same = found.compare_with(alone, exactly); !same) return same;
    }
    return {};
  }
};

}  // namespace cukiln::test
