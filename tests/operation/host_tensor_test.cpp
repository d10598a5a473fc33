#include <cmath>

#include <cukiln/testing/operations.hpp>

namespace cukiln::test {
namespace {

unsigned code_of(DType dtype, double value) {
  unsigned code = 0;
  host::encode(dtype, value, &code);
  return code;
}

TEST(HostFormats, EveryCodeSurvivesAndMidpointsGoToEven) {
  for (const DType dtype : {DType::f16, DType::bf16, DType::e4m3, DType::e5m2}) {
    for (unsigned code = 0; code < 1U << (8 * size_of(dtype)); ++code) {
      const unsigned next = code + 1;
      const double value = host::decode(dtype, &code);
      const double above = host::decode(dtype, &next);
      if (!std::isfinite(value)) continue;
      ASSERT_EQ(code_of(dtype, value), code) << name_of(dtype);
      if (std::isfinite(above)) {
        ASSERT_EQ(code_of(dtype, (value + above) / 2), next & ~1U) << name_of(dtype);
      }
    }
  }
}

TEST(HostFormats, KnownValues) {
  EXPECT_EQ(code_of(DType::e4m3, 448), 0x7E);
  EXPECT_EQ(code_of(DType::e4m3, -1e9), 0xFE);
  EXPECT_EQ(code_of(DType::e4m3, 0x1p-9), 0x01);
  EXPECT_EQ(code_of(DType::e4m3, -1e-9), 0x80);
  EXPECT_EQ(code_of(DType::f16, 65520), 0x7C00);
  EXPECT_EQ(code_of(DType::bf16, 1), 0x3F80);
}

TEST(Compare, SeesWhatEachToleranceMustSee) {
  const testing::HostTensor reference(DType::f32, {2, 50});
  host::Random(1).fill_uniform(reference.view(), 1, 2);
  const testing::HostTensor result = reference;
  EXPECT_TRUE(passes(testing::compare(result.view(), reference.view())));

  result.elements().set(reference.elements().get(1, 7) + 0.01, 1, 7);
  const testing::Comparison exact = testing::compare(result.view(), reference.view());
  EXPECT_FALSE(exact.passed);
  EXPECT_NE(exact.message.find("[1, 7]"), std::string::npos);
  EXPECT_TRUE(testing::compare(result.view(), reference.view(), {.absolute = 0.02}).passed);
  EXPECT_FALSE(testing::compare(result.view(), reference.view(), {.relative = 0.001}).passed);
  EXPECT_FALSE(
      testing::compare(result.view(), reference.view(), {.absolute = 0.02, .inexact_share = 0}).passed);
  EXPECT_TRUE(testing::compare(result.view(), reference.view(), {.rms = 0.001}).passed);
  EXPECT_FALSE(testing::compare(result.view(), reference.view(), {.rms = 0.0001}).passed);

  result.elements().set(NAN, 0, 0);
  EXPECT_FALSE(testing::compare(result.view(), reference.view(), {.rms = 1}).passed);
}

TEST(Comparison, AnRmsToleranceSeesOneWrongRowAmongMany) {
  const testing::HostTensor expected(DType::f32, {100000, 32});
  host::Random(1).fill_normal(expected.view());
  const testing::HostTensor found(expected);
  found.elements().set(1e-3 + expected.elements().get(5, 5), 5, 5);
  EXPECT_TRUE(passes(testing::compare(found.view(), expected.view(), {.rms = 0.006})));
  for (int column = 0; column < 32; ++column) found.elements().set(0, 777, column);
  const testing::Comparison comparison = testing::compare(found.view(), expected.view(), {.rms = 0.006});
  EXPECT_LT(comparison.relative_rms, 0.006);
  EXPECT_FALSE(comparison.passed);
}

}  // namespace
}  // namespace cukiln::test
