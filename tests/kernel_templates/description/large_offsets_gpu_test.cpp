// Runs each operation whose rows are independent on a block of rows repeated until a tensor has more than
// 2^31 elements. The blocks on both sides of that element must give what the block gives alone.
#include "tests/kernel_templates/description/every_operation.hpp"

namespace cukiln::test {
namespace {

constexpr const char* kRepeatSource = R"cuda(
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

void repeat_into(const TensorView& to, const TensorView& from) {
  constexpr DType kOfSize[] = {DType::u8, DType::u16, DType::u32, DType::u64};
  runtime()
      .kernel(Template::from_string(kRepeatSource)
                  .specialize("repeat", kOfSize[__builtin_ctz(size_of(to.dtype))]))
      .launch({.grid = 4096, .block = 256}, to, from, to.numel());
}

/// The one axis along which `large` is `small` repeated, or -1.
int repeated_axis(const TensorView& large, const TensorView& small, std::int64_t repeats) {
  for (int axis = 0; axis < large.rank; ++axis) {
    if (large.shape[axis] == small.shape[axis] * repeats && large.numel() == small.numel() * repeats)
      return axis;
  }
  return -1;
}

class LargeOffsetsGpu : public OperationTest {
 protected:
  void SetUp() override {
    CUKILN_SKIP_WITHOUT_GPU();
    if (op.leading_count() == nullptr) GTEST_SKIP() << "no size changes between calls";
    const ops::Support support =
        ops::check_support(op.name(), op.settings_of(op.usual()), device_of().target);
    if (!support.supported) GTEST_SKIP() << support.reason;
  }

  /// Calls `visit(info, view)` for each tensor of a call of this many rows.
  template <class Visit>
  void for_each_layout(std::int64_t rows, Visit visit) const {
    const detail::ShapeOnlyCall shapes(op, with_count("", rows));
    for (const detail::TensorInfo* info : op.tensors()) {
      for (const TensorView& view : shapes.views[info->index]) visit(*info, view);
    }
  }

  /// Runs `repeats` copies of the block, and compares the results of some of them with the block's own.
  testing::Comparison run_repeated(const HostCase& block, const HostCase& alone, std::int64_t repeats,
                                   std::initializer_list<std::int64_t> checked) const {
    const std::int64_t rows = block.call().values.bits(op.leading_count()->index);
    detail::ShapeOnlyCall large(op, with_count("", rows * repeats));
    std::vector<testing::DeviceTensor> memory;
    for (const detail::TensorInfo* info : op.tensors()) {
      for (std::size_t item = 0; item < large.views[info->index].size(); ++item) {
        TensorView& view = large.views[info->index][item];
        view = memory.emplace_back(view).view();
        if (info->role == detail::TensorRole::output) continue;
        testing::DeviceTensor small(block.view(info->name, item));
        small.upload(block.view(info->name, item));
        repeat_into(view, small.view());
        synchronize(nullptr);
      }
    }
    const DeviceBuffer workspace(detail::workspace_bytes(runtime(), nullptr, op, large.call.values));
    large.call.workspace = {workspace.data(), workspace.size()};
    detail::run(runtime(), nullptr, large.call);

    for (const std::int64_t copy : checked) {
      const HostCase found(alone);
      for (const detail::TensorInfo* info : op.tensors()) {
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
      if (testing::Comparison same = found.compare_with(alone); !same) return same;
    }
    return {};
  }
};

TEST_P(LargeOffsetsGpu, RowsOnBothSidesOfElement2To31AreRight) {
  constexpr std::int64_t kLimit = std::int64_t{1} << 31;
  std::int64_t rows = 128;
  std::int64_t largest = 0;
  bool has_indices = false;
  for_each_layout(rows, [&](const detail::TensorInfo& info, const TensorView& view) {
    largest = std::max(largest, view.numel());
    has_indices |=
        info.role != detail::TensorRole::output && (view.dtype == DType::i32 || view.dtype == DType::i64);
  });
  if (has_indices) GTEST_SKIP() << "its rows refer to each other by index";
  if (largest > kLimit / 64) {
    largest /= rows;
    rows = 1;
  }
  const std::int64_t repeats = kLimit / largest + 3;
  std::size_t bytes = 0;
  std::int64_t reached = 0;
  if (!op.leading_count()->accepts(rows * repeats)) GTEST_SKIP() << "it refuses that many rows";
  for_each_layout(rows * repeats, [&](const detail::TensorInfo&, const TensorView& view) {
    bytes += view.storage_bytes();
    reached = std::max(reached, view.numel());
  });
  if (reached <= kLimit) GTEST_SKIP() << "its largest tensor does not grow with the rows";
  if (bytes > free_device_bytes() / 2) GTEST_SKIP() << "needs " << (bytes >> 30) << " GiB";

  const HostCase block(op, with_count("", rows));
  const HostCase alone = results_of(block);
  if (!run_repeated(block, alone, 2, {1})) GTEST_SKIP() << "its rows depend on those before them";
  EXPECT_TRUE(passes(run_repeated(block, alone, repeats, {0, repeats - 4, repeats - 3, repeats - 1})));
}

CUKILN_FOR_EVERY_OPERATION(LargeOffsetsGpu);

}  // namespace
}  // namespace cukiln::test
