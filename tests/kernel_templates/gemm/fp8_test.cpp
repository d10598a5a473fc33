#include <cukiln/ops/quant.hpp>

#include "tests/kernel_templates/gemm/products.hpp"

namespace cukiln::test {
namespace {

using detail::concat;

constexpr const char* kGemm = "gemm.fp8";

TEST(Gemm, ReferenceAppliesEachBlocksOwnScales) {
  const HostCase inputs(kGemm, "m=1 n=136 k=144 out_dtype=f16");
  host::Random::fill(inputs.view("a"), [] { return 0.5; });
  host::Random::fill(inputs.view("b"), [] { return 0.25; });
  for (const int block : {0, 1}) {
    inputs["a_scale"].set(1 + block, 0, block);
    for (const int row : {0, 1}) inputs["b_scale"].set(3 + 2 * block + 4 * row, row, block);
  }
  // The blocks' inner sums are 16 and 2.
  const HostCase expected = inputs.expected();
  EXPECT_EQ(expected["out"].get(0, 127), 16 * 1 * 3 + 2 * 2 * 5);
  EXPECT_EQ(expected["out"].get(0, 128), 16 * 1 * 7 + 2 * 2 * 9);
}

TEST(Gemm, RefusesUnsupportedShapes) {
  EXPECT_TRUE(refuses(kGemm, "n=100", {"n is 100", "8"}));
  EXPECT_TRUE(refuses(kGemm, "k=1000", {"k is 1000", "16"}));
  EXPECT_TRUE(refuses(kGemm, "out_dtype=f32", {"out_dtype is f32", "bf16"}));
  EXPECT_TRUE(refuses(kGemm, "tile_m=256 tile_n=192", {"no tiling", "tile_m"}));
}

TEST(Gemm, DeclinesOnlyTheTargetsWithoutFp8) {
  const Settings shape = {{"n", "4096"}, {"k", "7168"}};
  for (const char* target : {"sm_89", "sm_90", "sm_90a", "sm_100a", "sm_120"})
    EXPECT_TRUE(ops::check_support(kGemm, shape, Target::parse(target)).supported) << target;
  for (const char* target : {"sm_80", "sm_86"}) {
    const ops::Support support = ops::check_support(kGemm, shape, Target::parse(target));
    EXPECT_FALSE(support.supported) << target;
    EXPECT_NE(support.reason.find("sm_89"), std::string::npos) << support.reason;
  }
}

TEST(Gemm, ListsFewKernelsForAnyShape) {
  const kit::Operation& op = kit::find_operation(kGemm);
  for (const int n : {8, 576, 2112, 7168, 129280}) {
    for (const int k : {16, 384, 1536, 16384}) {
      const kit::Plan plan(op, op.usual(kit::split_settings(concat("n=", n, " k=", k))), Target::for_gpu(90),
                           false);
      EXPECT_LE(plan.specializations().size(), 10U) << n << " " << k;
    }
  }
}

using GemmGpu = Fp8Test;

TEST_F(GemmGpu, EveryTilingGivesTheSameBits) {
  for (const char* shape : {"m=531 n=840 k=1536", "m=2200 n=200 k=272 scale_major_mode=MN"}) {
    const HostCase inputs(kGemm, shape);
    const HostCase expected = inputs.expected();
    for (Runtime* on : both_runtimes()) {
      const HostCase first = results_of(inputs, *on);
      EXPECT_TRUE(passes(first.compare_with(expected))) << shape;
      for (const char* tiling : kGemmTilings) {
        const HostCase tiled(kGemm, concat(shape, " ", tiling));
        EXPECT_TRUE(passes(results_of(tiled, *on).compare_with(first, true))) << shape << " " << tiling;
      }
    }
  }
}

TEST_F(GemmGpu, TheFp8InstructionAgreesWithItsF16StandIn) {
  // On Hopper the portable loop takes the stand-in, so only this runs the instruction of sm_89 and sm_120.
  const Template both_ways = Template::from_string(R"(
    #include <cukiln/device/mma_e4m3.cuh>
    __global__ void multiply(const unsigned* words, float* direct, float* widened) {
      const unsigned* const own = words + 6 * threadIdx.x;
      const cukiln::Blocks a{own[0], own[1], own[2], own[3]};
      float first[4] = {}, second[4] = {};
      cukiln::mma_16x8x32_e4m3(first, a, own[4], own[5]);
      cukiln::mma_16x8x32_e4m3_as_f16(second, a, own[4], own[5]);
      for (int i = 0; i < 4; ++i) direct[4 * threadIdx.x + i] = first[i], widened[4 * threadIdx.x + i] = second[i];
    })");
  // Small positive integers, whose sums are exact and not zero.
  const testing::HostTensor values(DType::e4m3, {32, 24});
  host::Random(1).fill_integers(values.view(), 1, 9);
  const testing::DeviceTensor words(values), direct(DType::f32, {128}), widened(DType::f32, {128});
  runtime()
      .kernel(both_ways.specialize("multiply"))
      .launch({.grid = 1, .block = 32}, words.view().data, direct.view().data, widened.view().data);
  EXPECT_TRUE(passes(testing::compare(direct.download().view(), widened.download().view())));
  EXPECT_GE(host::Elements(direct.download().view()).get(127), 32);
}

TEST_F(GemmGpu, PairsThatShareBCoverAnOddRowOfTiles) {
  // One row of tiles, one band and two bands; an odd and an even number of columns.
  for (const char* shape : {"m=100 n=520", "m=300 n=768", "m=2100 n=520", "m=2100 n=768"}) {
    for (const char* tiling : {"tile_m=128 tile_n=192", "tile_m=128 tile_n=128", "tile_m=256"}) {
      const HostCase inputs(kGemm, concat(shape, " k=256 pairing=2 band_rows=1024 ", tiling));
      EXPECT_TRUE(matches_reference(inputs)) << shape << " " << tiling;
    }
  }
}

TEST_F(GemmGpu, ARowsResultDoesNotDependOnTheRowsAfterIt) {
  const HostCase inputs(kGemm, "m=531 n=840 k=1536");
  const HostCase whole = results_of(inputs);
  DeviceCase device(runtime(), inputs);
  for (const std::int64_t rows : {1, 15, 17, 64, 65, 129, 257}) {
    const auto top = [&](TensorView view) { return view.shape[0] = rows, view; };
    device.reset();
    gemm::fp8(runtime(), nullptr, top(device_view(device, "a")), device_view(device, "b"),
              top(device_view(device, "a_scale")), device_view(device, "b_scale"), {},
              top(device_view(device, "out")));
    const HostCase part = device.results();
    EXPECT_TRUE(passes(testing::compare(top(part.view("out")), top(whole.view("out"))))) << rows;
    EXPECT_TRUE(rows_are_untouched(part.view("out"), [&](std::int64_t row) { return row >= rows; })) << rows;
  }
}

TEST_F(GemmGpu, IsRightAtTheSmallestSizes) {
  for (Runtime* on : both_runtimes()) EXPECT_TRUE(matches_reference(HostCase(kGemm, "m=1 n=8 k=16"), *on));
}

TEST_F(GemmGpu, ReadsWhatTheCastWritesInEitherOrder) {
  constexpr std::int64_t kRows = 131;
  constexpr std::int64_t kLength = 1536;
  const HostCase inputs(kGemm, "m=131 n=840 k=1536");
  const testing::HostTensor values(DType::bf16, {kRows, kLength});
  host::Random(1).fill_normal(values.view());
  const testing::DeviceTensor x(values);
  for (const bool column_major : {false, true}) {
    DeviceCase device(runtime(), inputs);
    const testing::DeviceTensor a(DType::e4m3, {kRows, kLength});
    const testing::DeviceTensor scales(
        TensorView(nullptr, DType::f32, {kRows, kLength / 128},
                   {column_major ? 1 : kLength / 128, column_major ? kRows + 1 : 1}));
    quant::per_token_cast(runtime(), nullptr, x.view(), {.use_tma_aligned_col_major_sf = column_major},
                          a.view(), scales.view());
    gemm::fp8(runtime(), nullptr, a.view(), device_view(device, "b"), scales.view(),
              device_view(device, "b_scale"), {.enable_pdl = true}, device_view(device, "out"));
    const HostCase cast(kGemm, "m=131 n=840 k=1536");
    host::copy(a.download().view(), cast.view("a"));
    host::copy(scales.download().view(), cast.view("a_scale"));
    EXPECT_TRUE(passes(testing::compare(device.results().view("out"), cast.expected().view("out"),
                                        {.relative = 0.01, .absolute = 0.01})))
        << column_major;
  }
}

TEST_F(GemmGpu, AlternatingLaunchesRepeatBitForBit) {
  const HostCase paired(kGemm, "m=531 n=840 k=1536 tile_m=256 tile_n=128 pairing=1 enable_pdl=true");
  const HostCase deep(kGemm, "m=531 n=840 k=1536 tile_m=32 tile_n=56 enable_pdl=true", 7);
  const HostCase expected[] = {results_of(paired), results_of(deep)};
  DeviceCase devices[] = {{runtime(), paired}, {runtime(), deep}};
  for (int round = 0; round < 10; ++round) {
    for (int launch = 0; launch < 100; ++launch) devices[launch % 2].run();
    for (const int which : {0, 1})
      ASSERT_TRUE(passes(devices[which].results().compare_with(expected[which], true)));
  }
}

}  // namespace
}  // namespace cukiln::test
