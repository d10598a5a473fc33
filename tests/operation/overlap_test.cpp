#include <random>
#include <set>

#include <cukiln/testing/operations.hpp>

namespace cukiln::test {
namespace {

std::set<std::int64_t> bytes_of(const TensorView& view) {
  std::set<std::int64_t> bytes;
  for (std::int64_t flat = 0; flat < view.numel(); ++flat) {
    std::int64_t offset = 0;
    for (std::int64_t axis = 0, rest = flat; axis < view.rank; rest /= view.shape[axis++])
      offset += rest % view.shape[axis] * view.strides[axis];
    for (int byte = 0; byte < size_of(view.dtype); ++byte)
      bytes.insert(reinterpret_cast<std::intptr_t>(view.data) + offset * size_of(view.dtype) + byte);
  }
  return bytes;
}

TEST(Overlap, IsRefusedExactlyWhenTwoViewsShareAByte) {
  const kit::Operation& op = kit::find_operation("transpose.batched_transpose");
  std::mt19937 random(5);
  const auto below = [&](int limit) { return static_cast<std::int64_t>(random() % limit); };
  const auto any_view = [&] {
    return TensorView(reinterpret_cast<void*>(4096 + below(100)), below(2) == 0 ? DType::u8 : DType::f32,
                      {below(4), 1 + below(3), 1 + below(3)}, {below(60), below(20), below(4)});
  };
  int refused = 0;
  for (int round = 0; round < 3000; ++round) {
    const TensorView x = any_view(), out = any_view();
    kit::Call call(op);
    call.set_list(op.tensor("x").index, {&x, 1});
    call.set_list(op.tensor("out").index, {&out, 1});
    const std::set<std::int64_t> read = bytes_of(x);
    const bool shares =
        std::ranges::any_of(bytes_of(out), [&](std::int64_t byte) { return read.contains(byte); });
    refused += shares ? 1 : 0;
    ASSERT_EQ(static_cast<bool>(fails_with([&] { op.check_overlap(call, {}); }, ErrorCode::invalid_argument)),
              shares)
        << round;
  }
  EXPECT_GT(refused, 300);
}

TEST(Overlap, ColumnsOfOneLargeProjectionAreApart) {
  const kit::Operation& op = kit::find_operation("transpose.batched_transpose");
  const TensorView x(reinterpret_cast<void*>(4096), DType::bf16, {1 << 30, 96, 128}, {3L * 96 * 128, 128, 1});
  TensorView out = x.at(reinterpret_cast<void*>(4096 + 2 * 96 * 128));
  kit::Call call(op);
  call.set_list(op.tensor("x").index, {&x, 1});
  call.set_list(op.tensor("out").index, {&out, 1});
  EXPECT_NO_THROW(op.check_overlap(call, {}));
  EXPECT_TRUE(fails_with(
      [&] {
        op.check_overlap(call, {x.data, 256});
      },
      ErrorCode::invalid_argument, {"workspace"}));
  out.data = reinterpret_cast<void*>(4096 + 2 * 96 * 128 - 2);
  EXPECT_TRUE(fails_with([&] { op.check_overlap(call, {}); }, ErrorCode::invalid_argument,
                         {"out shares memory with x"}));
}

}  // namespace
}  // namespace cukiln::test
