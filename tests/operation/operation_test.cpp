// The description's own machinery, on an operation made for the purpose.
#include <gmock/gmock.h>

#include <cukiln/operation/generate.hpp>
#include <cukiln/testing/operations.hpp>

namespace cukiln::test {
namespace {

using kit::Field;
using kit::Tensor;

class Toy final : public kit::Operation {
 public:
  enum class Mode { fast, exact };
  Toy() : Operation("test.toy", "For tests") {}

  kit::Size rows = count("rows", "Rows").usual(3);
  kit::Size width = size("width", "Columns").multiple_of(8).at_most(64).usual(16);
  Field<Mode> mode = option<Mode>("mode", "How").defaults_to(Mode::fast);
  Field<kit::Pair> block = option<kit::Pair>("block", "Tile").optional();
  kit::Real limit = real("limit", "Clamp").optional();
  kit::Flag has_limit = presence("has_limit", limit);
  Tensor x = input("x", "", DType::f32, {rows, width}).any_row_stride().aligned(16);
  Tensor bias = input("bias", "", DType::f32, {width}).optional();
  Tensor out = output("out", "", DType::f32, {rows, 2}).strided({1, kit::round_up(rows, 4)}).any_stride(1);

  void prepare(kit::Plan& plan) const override { require(!plan.values().has(rows), "the planner saw rows"); }
  void bind(const kit::Call& call, kit::Launches& launches) const override {
    launches.workspace(call[rows]);
    launches.workspace(300);
  }
  void reference(const kit::Call&) const override {}
};

class Description : public ::testing::Test {
 protected:
  Description() {
    call.set(toy.x, x);
    call.set(toy.out, out);
  }

  ::testing::AssertionResult is_refused(std::string_view cause) {
    const auto check = [this] { kit::complete_without_gpu(call)->check_tensors(call); };
    return fails_with(check, ErrorCode::invalid_argument, {"test.toy: ", cause});
  }

  const Toy& toy = kit::described<Toy>();
  alignas(16) char memory[32] = {};
  TensorView x{memory, DType::f32, {3, 16}};
  TensorView out{memory, DType::f32, {3, 2}, {1, 4}};
  kit::Call call{toy};
};

TEST_F(Description, SettingsSurviveText) {
  const kit::Values values = toy.usual(kit::split_settings("mode=exact block=128x32 limit=0.1"));
  EXPECT_EQ(values[toy.block], (kit::Pair{128, 32}));
  EXPECT_TRUE(values[toy.has_limit]);
  EXPECT_EQ(toy.settings_of(toy.parse(toy.settings_of(values))), toy.settings_of(values));
  EXPECT_EQ(toy.manifest_entry(values),
            R"({"op": "test.toy", "width": 16, "mode": "exact", "block": [128, 32], "has_limit": true})");
}

TEST_F(Description, ABadSettingIsNamedWithWhatIsAccepted) {
  const auto refused = [&](std::string_view settings, std::string_view cause) {
    return fails_with([&] { toy.usual(kit::split_settings(settings)); }, ErrorCode::invalid_argument,
                      {cause});
  };
  EXPECT_TRUE(refused("mode=slow", "mode is 'slow'; expected one of fast, exact"));
  EXPECT_TRUE(refused("width=12", "width is 12; expected a multiple of 8 from 1 to 64"));
  EXPECT_TRUE(refused("width=16k", "width is '16k'"));
  EXPECT_TRUE(refused("block=0x4", "two positive integers"));
  EXPECT_TRUE(refused("height=1", "no setting 'height'; it has rows, width"));
  EXPECT_TRUE(refused("width", "expected name=value"));
}

TEST_F(Description, AcceptsOnlyTheStridesAndAlignmentItStates) {
  x.strides[0] = 20;
  EXPECT_EQ(kit::complete_without_gpu(call)->check_tensors(call), -1);
  x.strides[0] = 17;
  EXPECT_TRUE(is_refused("x is aligned to 4 bytes; expected its address and strides on 16"));
  x = {memory, DType::f32, {3, 16}, {32, 2}};
  EXPECT_TRUE(is_refused("x has strides (32, 2); expected (any, 1)"));
  x = {memory, DType::f32, {3, 16}};
  out.strides[1] = 2;
  EXPECT_TRUE(is_refused("do not overlap"));
}

TEST_F(Description, RefusesMissingAndNullTensors) {
  out.data = nullptr;
  EXPECT_TRUE(is_refused("out has a null address"));
  call.set_list(toy.out.index(), {});
  EXPECT_TRUE(is_refused("out is missing; expected f32 of shape (3, 2)"));
  x = {memory, DType::f32, {48}};
  EXPECT_TRUE(is_refused("x has shape (48); expected rank 2"));
}

TEST_F(Description, TracesShapesWithPerCallSizesLeftOpen) {
  const kit::Values values = toy.usual();
  EXPECT_EQ(toy.x.info().forms[0].shape[0].traced(values), "rows");
  EXPECT_EQ(toy.x.info().forms[0].shape[1].traced(values), "16");
  EXPECT_EQ(toy.out.info().forms[0].strides[1].traced(values), "(((rows + (4 - 1)) // 4) * 4)");
}

TEST_F(Description, TheWorkspaceIsWhatBindingAsksFor) {
  toy.complete(call);
  const kit::Plan plan(toy, call.values, Target::parse("sm_80"), false);
  kit::Launches launches(plan, 1, {}, true);
  toy.bind(call, launches);
  EXPECT_EQ(launches.workspace_bytes(), 256 + 512);
}

TEST(Support, AnswersWithoutAGpuOrACompile) {
  const Settings settings = kit::split_settings("hidden=4096 dtype=bf16 fmt=e4m3 num_per_channels=128");
  EXPECT_TRUE(ops::check_support("quant.per_token_cast", settings, Target::parse("sm_89")).supported);
  const ops::Support turing = ops::check_support("quant.per_token_cast", settings, Target::parse("sm_75"));
  EXPECT_FALSE(turing.supported);
  EXPECT_NE(turing.reason.find("sm_80 or later"), std::string::npos);
}

TEST_F(Description, ItsFunctionsAndReferenceComeFromIt) {
  using ::testing::HasSubstr;
  EXPECT_THAT(kit::cpp_header({&toy}, "toys", ""),
              AllOf(HasSubstr("inline void toy(Runtime& runtime, Stream stream, const TensorView& x"),
                    HasSubstr("std::optional<double> limit")));
  EXPECT_THAT(kit::python_stub({&toy}),
              AllOf(HasSubstr("mode: str = \"fast\""), HasSubstr("bias: Tensor | None = None")));
  EXPECT_THAT(kit::reference_page({&toy}), HasSubstr("a multiple of 8 from 1 to 64"));
}

struct Sketch : kit::Operation {
  using Operation::Operation;
  void prepare(kit::Plan&) const override {}
  void bind(const kit::Call&, kit::Launches&) const override {}
  void reference(const kit::Call&) const override {}
};

TEST(Declaration, ASignatureThatNamesNothingIsRefused) {
  Sketch sketch("test.sketch", "");
  sketch.python("(absent)");
  EXPECT_TRUE(fails_with([&] { kit::python_module({&sketch}); }, ErrorCode::invalid_argument,
                         {"test.sketch", "'absent'"}));
}

TEST(Declaration, WhatItNeedsDecidesWhereItIsRefused) {
  Sketch sketch("test.sketch", "");
  sketch.needs(Capability::tma);
  sketch.finish_declaration(kit::embedded_sources);
  EXPECT_NO_THROW(kit::Plan(sketch, sketch.usual(), Target::parse("sm_120"), false));
  EXPECT_TRUE(fails_with([&] { const kit::Plan plan(sketch, sketch.usual(), Target::parse("sm_89"), false); },
                         ErrorCode::unsupported_target, {"test.sketch", "TMA"}));
}

TEST(Registry, ALibraryOfAnotherReleaseOrANamesakeIsRefusedAndAddsNothing) {
  struct Namesake : Sketch {
    Namesake() : Sketch("quant.per_token_cast", "") {}
  };
  const std::size_t before = kit::operations().size();
  kit::register_operation("0.0.1", []() -> const kit::Operation& { return kit::described<Toy>(); });
  EXPECT_TRUE(fails_with(kit::operations, ErrorCode::invalid_argument, {"built for cuKiln 0.0.1"}));
  const kit::Registered<Toy> toy;
  const kit::Registered<Namesake> namesake;
  EXPECT_TRUE(fails_with(kit::operations, ErrorCode::invalid_argument, {"quant.per_token_cast already"}));
  EXPECT_EQ(kit::operations().size(), before);
}

}  // namespace
}  // namespace cukiln::test
