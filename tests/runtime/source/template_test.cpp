#include "tests/runtime/support/runtime_test.hpp"

namespace cukiln::test {
namespace {

TEST(Template, SpellsTypesIntegersAndBooleans) {
  const Template source = Template::from_string(add_source);
  EXPECT_EQ(source.specialize("k", DType::f32, -7, true, "my::Tile<64, 32>").instantiation(),
            "k<float,-7,true,my::Tile<64,32>>");
  EXPECT_EQ(source.specialize("plain").instantiation(), "plain");
}

TEST(Template, DropsOnlySpacingThatMeansNothing) {
  const Template source = Template::from_string(add_source);
  EXPECT_EQ(source.specialize(" k < unsigned\t int , 1 - -1, ' ', 1'000 , 2 >\n").instantiation(),
            "k<unsigned int,1- -1,' ',1'000,2>");
}

TEST(Template, NamesWhatIsWrongWithItsInput) {
  const ScratchDir dir;
  const Template source = Template::from_string(add_source);
  EXPECT_TRUE(fails_with([&] { source.specialize(" "); }, ErrorCode::invalid_argument, {"kernel's name"}));
  EXPECT_TRUE(fails_with([&] { source.specialize(std::string(1 << 17, 'k')); }, ErrorCode::limit_exceeded));
  EXPECT_TRUE(
      fails_with([&] { Template::from_file(dir / "no.cu"); }, ErrorCode::io, {"no.cu", "No such file"}));
  EXPECT_TRUE(fails_with([&] { Template::from_file(dir.path()); }, ErrorCode::io, {"directory"}));
  EXPECT_TRUE(fails_with(
      [&] {
        Template::from_string({"a\0b", 3});
      },
      ErrorCode::invalid_argument, {"zero byte"}));
  EXPECT_TRUE(
      fails_with([&] { Template::from_embedded({}, "k.cu"); }, ErrorCode::invalid_argument, {"k.cu"}));
}

TEST(Target, KnowsItsSpellingAndWhereItRuns) {
  EXPECT_EQ(Target::for_gpu(90).name(), "sm_90a");
  EXPECT_EQ(Target::for_gpu(120).name(), "sm_120a");
  const auto compatible = [](int sm) {
    std::string names;
    for (const Target target : Target::compatible_with(sm)) names += target.name() + " ";
    return names;
  };
  EXPECT_EQ(compatible(90), "sm_90a sm_90 ");
  EXPECT_THAT(compatible(103), ::testing::ContainsRegex("^sm_103a sm_103f sm_103 .*sm_100f sm_100 $"));
  EXPECT_EQ(compatible(87), "sm_87 ");
  EXPECT_EQ(Target::compatible_with(86).back(), ampere());
  EXPECT_EQ(Target::compatible_with(86).back().max_shared_bytes(), 99 << 10);
  EXPECT_TRUE(ampere().runs_on(86));
  EXPECT_FALSE(ampere().runs_on(90));
  EXPECT_FALSE(Target::parse("sm_100a").runs_on(103));
  for (const char* wrong : {"", "90", "sm90", "sm_", "sm_90b", "compute_90", "sm_99999999999"})
    EXPECT_TRUE(fails_with([&] { Target::parse(wrong); }, ErrorCode::unsupported_target, {"sm_90a"}))
        << wrong;
}

}  // namespace
}  // namespace cukiln::test
