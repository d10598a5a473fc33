// Every operation with elements past 2^31. Each stride that a caller may choose is widened until its last row
// lies there. Where rows are independent, a block of them is also repeated that far, which reaches packed
// tensors.
#include "repeated_rows.hpp"

namespace cukiln::test {
namespace {

constexpr std::int64_t kLimit = std::int64_t{1} << 31;
constexpr std::size_t kNeededBytes = std::size_t{40} << 30;

class LargeOffsetsGpu : public RepeatedRowsTest {
 protected:
  /// Calls `visit(info, view)` for each tensor of a call of this many rows.
  template <class Visit>
  void for_each_layout(std::int64_t rows, Visit visit) const {
    const kit::ShapeOnlyCall shapes(op, with_count("", rows));
    for (const kit::TensorInfo* info : op.tensors()) {
      for (const TensorView& view : shapes.views[info->index]) visit(*info, view);
    }
  }

  /// The elements of the largest tensor of a call, and the bytes of all.
  std::pair<std::int64_t, std::size_t> sizes_for(std::int64_t rows) const {
    std::pair<std::int64_t, std::size_t> sizes;
    for_each_layout(rows, [&](const kit::TensorInfo&, const TensorView& view) {
      sizes = {std::max(sizes.first, view.numel()), sizes.second + view.storage_bytes()};
    });
    return sizes;
  }

  bool can_have_2_to_31_elements() const {
    std::int64_t rows = 1;
    while (rows < kLimit && op.leading_count()->accepts(2 * rows)) rows *= 2;
    return sizes_for(rows).first > kLimit;
  }

  /// False if no call of a size that it accepts, and that fits, has such a tensor.
  bool try_repeated_rows() const {
    if (op.leading_count() == nullptr) return false;
    const std::int64_t rows = sizes_for(128).first > kLimit / 64 ? 1 : 128;
    // In a single block, the largest tensor may be one that does not grow.
    if (!op.leading_count()->accepts(rows * 16)) return false;
    const std::int64_t repeats = kLimit / (sizes_for(rows * 16).first / 16) + 3;
    if (!op.leading_count()->accepts(rows * repeats)) return false;
    const auto [largest, bytes] = sizes_for(rows * repeats);
    if (largest <= kLimit || bytes > free_device_bytes() / 10 * 9) return false;
    const HostCase block(op, with_count("", rows));
    EXPECT_TRUE(
        passes(run_repeated(block, results_of(block), repeats, {0, repeats - 4, repeats - 3, repeats - 1})));
    return true;
  }

  /// Returns how many strides it tried.
  int try_wide_strides() const {
    const HostCase inputs(op, examples().front());
    const HostCase packed = results_of(inputs);
    int tried = 0;
    for (const kit::TensorInfo* info : op.tensors()) {
      const kit::TensorLayout layout = kit::layout_of(*info, inputs.call());
      for (int axis = 0; axis < layout.view.rank; ++axis) {
        TensorView wide = layout.view;
        if ((layout.free_axes >> axis & 1) == 0 || wide.shape[axis] < 2) continue;
        wide.strides[axis] = kit::round_up(kLimit / (wide.shape[axis] - 1) + wide.numel(), 256);
        const DeviceBuffer memory(wide.storage_bytes());
        wide.data = memory.data();

        DeviceCase device(runtime(), inputs);
        kit::Call call = device.call();
        const TensorList own = call.list(info->index);
        std::vector<TensorView> views(own.begin(), own.end());
        views[0] = wide;
        call.set_list(info->index, {views.data(), own.count});
        repeat_into(wide, own[0]);
        kit::run(runtime(), nullptr, call);
        repeat_into(own[0], wide);
        EXPECT_TRUE(passes(device.results().compare_with(packed, true)))
            << "axis " << axis << " of " << info->name;
        ++tried;
      }
    }
    return tried;
  }
};

TEST_P(LargeOffsetsGpu, RowsOnBothSidesOfElement2To31AreRight) {
  if (free_device_bytes() < kNeededBytes) GTEST_SKIP() << "needs " << (kNeededBytes >> 30) << " GiB";
  const int tried = try_wide_strides() + (op.has_independent_rows() && try_repeated_rows() ? 1 : 0);
  EXPECT_TRUE(tried > 0 || op.leading_count() == nullptr || !can_have_2_to_31_elements())
      << "neither way reaches it";
}

CUKILN_FOR_EVERY_OPERATION(LargeOffsetsGpu);

}  // namespace
}  // namespace cukiln::test
