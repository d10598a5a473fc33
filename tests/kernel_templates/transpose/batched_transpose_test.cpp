#include <cukiln/ops/transpose.hpp>

#include <cukiln/testing/operations.hpp>

namespace cukiln::test {
namespace {

constexpr const char* kTranspose = "transpose.batched_transpose";

TEST(Transpose, RefusesAStackForAMatrix) {
  const TensorView stack(nullptr, DType::bf16, {0, 4, 4});
  EXPECT_TRUE(fails_with([&] { transpose::transpose(runtime(), nullptr, stack, stack); },
                         ErrorCode::invalid_argument, {"x has rank 3"}));
}

using TransposeGpu = GpuTest;

TEST_F(TransposeGpu, CopiesEveryBitPatternAtEverySizeAndAlignment) {
  for (const char* dtype : {"u8", "u16", "i32", "i64"}) {
    for (const char* shape :
         {"num_tokens=272 hidden=304", "num_tokens=271 hidden=304", "num_tokens=272 hidden=303",
          "num_tokens=1 hidden=16", "num_tokens=16 hidden=1", "num_tokens=16 hidden=0"}) {
      const HostCase inputs(kTranspose, detail::concat("batch=2 dtype=", dtype, " ", shape));
      host::Random(1).fill_integers(
          {inputs.view("x").data, DType::u8, {static_cast<std::int64_t>(inputs.view("x").storage_bytes())}},
          0, 256);
      EXPECT_TRUE(matches_reference(inputs)) << dtype << " " << shape;
    }
  }
}

TEST_F(TransposeGpu, TakesMoreMatricesThanAGridHasPlanes) {
  EXPECT_TRUE(matches_reference(HostCase(kTranspose, "batch=70000 num_tokens=3 hidden=2")));
}

TEST_F(TransposeGpu, TransposesAColumnSlice) {
  const testing::HostTensor wide(DType::i32, {5, 9});
  int next = 0;
  host::Random::fill(wide.view(), [&] { return next++; });
  const testing::DeviceTensor x(wide);
  const testing::DeviceTensor out(DType::i32, {4, 5});
  transpose::transpose(runtime(), nullptr, {static_cast<int*>(x.data()) + 2, DType::i32, {5, 4}, {9, 1}},
                       out.view());
  const testing::HostTensor found = out.download();
  for (int index = 0; index < 20; ++index)
    EXPECT_EQ(found.elements().get(index / 5, index % 5), index % 5 * 9 + 2 + index / 5);
}

}  // namespace
}  // namespace cukiln::test
