#include "tests/kernel_templates/gemm/products.hpp"

namespace cukiln::test {
namespace {

constexpr const char* kBmm = "gemm.bmm_fp8";

TEST(Bmm, ReferenceReadsColumnMajorMatricesWithOneScaleEach) {
  const HostCase inputs(kBmm, "batch_size=2 m=1 n=8 k=16");
  host::Random::fill(inputs.view("a"), [] { return 0.0; });
  inputs["a"].set(2, 1, 0, 5);
  inputs["b"].set(3, 1, 5, 7);
  inputs["a_scale"].set(0.5);
  inputs["b_scale"].set(7);
  EXPECT_EQ(inputs.expected()["out"].get(1, 0, 7), 21);
}

TEST(Bmm, RefusesRowMajorMatrices) {
  const HostCase inputs(kBmm, "batch_size=2 m=1 n=32 k=16");
  const kit::Operation& op = inputs.call().operation();
  TensorView b = inputs.view("b");
  b.pack();
  kit::Call call = inputs.call();
  call.set_list(op.tensor("b").index, {&b, 1});
  EXPECT_TRUE(fails_with([&] { kit::complete_without_gpu(call)->check_tensors(call); },
                         ErrorCode::invalid_argument, {"b", "stride"}));
}

using BmmGpu = Fp8Test;

TEST_F(BmmGpu, IsRightForAnyBatch) {
  for (const char* sizes : {"batch_size=0 m=4", "batch_size=300 m=1", "batch_size=3 m=270"}) {
    const HostCase inputs(kBmm, detail::concat(sizes, " n=200 k=512 out_dtype=f16"));
    DeviceCase device(runtime(), inputs);
    gemm::bmm_fp8(runtime(), nullptr, device_view(device, "a"), device_view(device, "b"),
                  device_view(device, "a_scale"), device_view(device, "b_scale"), {},
                  device_view(device, "out"));
    EXPECT_TRUE(passes(device.check(inputs.expected()))) << sizes;
  }
}

}  // namespace
}  // namespace cukiln::test
