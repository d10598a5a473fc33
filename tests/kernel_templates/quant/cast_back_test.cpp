#include "tests/kernel_templates/quant/support.hpp"

namespace cukiln::test {
namespace {

constexpr const char* kCastBack = "quant.cast_back";

TEST(CastBack, RefusesUnsupportedOptions) {
  EXPECT_TRUE(refuses(kCastBack, "dtype=bf16", {"dtype is bf16", "e4m3, i8, u8"}));
  EXPECT_TRUE(refuses(kCastBack, "dtype=u8 hidden=12", {"multiple of 8"}));
  EXPECT_TRUE(refuses(kCastBack, "out_dtype=f64", {"bf16, f16, f32"}));
}

using CastBackGpu = GpuTest;

TEST_F(CastBackGpu, PicksTheScaleOfAnyBlock) {
  for (const std::string block :
       {"1x24", "7x100", "128x128", "128x1 x_sf_layout=col", "5x1 x_sf_layout=packed"}) {
    EXPECT_TRUE(matches_reference(HostCase(kCastBack, "num_tokens=150 hidden=400 x_block_size=" + block)))
        << block;
  }
}

TEST_F(CastBackGpu, FunctionPassesItsOptions) {
  EXPECT_TRUE(function_matches_reference(
      HostCase(kCastBack, "num_tokens=40 hidden=96 x_block_size=32x32 out_dtype=f32"), [](auto tensor) {
        quant::cast_back(runtime(), nullptr, tensor("x"), tensor("x_sf"), {.x_block_size = {32, 32}},
                         tensor("out"));
      }));
}

}  // namespace
}  // namespace cukiln::test
