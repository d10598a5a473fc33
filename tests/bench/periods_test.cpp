#include "tools/bench/periods.hpp"

#include <cukiln/testing/operation_case.hpp>

#include "tests/bench/support.hpp"

namespace cukiln::bench {
namespace {

class Revisiting final : public kit::Operation {
 public:
  enum class Afterwards { nothing, reads, writes, refills };

  Revisiting() : Operation("toy.revisiting", "") {}

  kit::Tensor x = input("x", "", DType::bf16, {1000, 20000}).strided({1, 1000});
  kit::Tensor y = input("y", "", DType::f32, {1});
  kit::Field<Afterwards> afterwards = option<Afterwards>("afterwards", "");

  void generate(const kit::Call& call, host::Random& random) const override {
    Operation::generate(call, random);
    if (call[afterwards] == Afterwards::reads)
      host::Elements(call[y]).set(host::Elements(call[x]).get(500, 7), 0);
    if (call[afterwards] == Afterwards::writes) host::Elements(call[x]).set(1000, 999, 19999);
    if (call[afterwards] == Afterwards::refills) random.fill_uniform(call[x]);
  }
  void prepare(kit::Plan& /*plan*/) const override {}
  void bind(const kit::Call& /*call*/, kit::Launches& /*launches*/) const override {}
  void reference(const kit::Call& /*call*/) const override {}
};

/// Whether the short cut was taken. If so, it must give what a whole case gives.
bool takes_the_short_cut(const kit::Operation& operation, const std::string& settings) {
  const kit::Values values = operation.usual(kit::split_settings(settings));
  const std::optional<Periods> quick = generate_periods(operation, values, 7);
  if (!quick) return false;
  const Periods whole = periods_of(testing::HostCase(operation, values, 7).call());
  EXPECT_TRUE(quick->bytes == whole.bytes) << operation.name() << " " << settings;
  EXPECT_EQ(quick->cost.bytes, whole.cost.bytes) << operation.name() << " " << settings;
  return true;
}

TEST(BenchPeriods, ALargeTensorIsOnePeriodUnlessItWasEdited) {
  const auto& operation = kit::described<Revisiting>();
  const auto kept_bytes = [&](const char* afterwards) {
    const testing::HostCase whole(operation, operation.usual({{"afterwards", afterwards}}));
    return periods_of(testing::HostCase(whole).call()).bytes.at(0).at(0).size();
  };
  EXPECT_EQ(kept_bytes("nothing"), 2 * host::Random::kPeriod);
  EXPECT_EQ(kept_bytes("writes"), 2 * 1000 * 20000);
}

TEST(BenchPeriods, TheShortCutIsLeftWhenAGeneratorComesBack) {
  const auto& operation = kit::described<Revisiting>();
  EXPECT_FALSE(takes_the_short_cut(operation, "afterwards=reads"));
  EXPECT_FALSE(takes_the_short_cut(operation, "afterwards=writes"));
  if (!takes_the_short_cut(operation, "afterwards=nothing"))
    GTEST_SKIP() << "mincore calls every page touched here";
  EXPECT_TRUE(takes_the_short_cut(operation, "afterwards=refills"));
}

TEST(BenchPeriods, TheShortCutGivesEveryOperationTheSameInputs) {
  int taken = 0;
  for (const kit::Operation* operation : kit::operations()) {
    for (const std::string& example : operation->examples())
      taken += takes_the_short_cut(*operation, example) ? 1 : 0;
  }
  EXPECT_GT(taken, 0);
}

}  // namespace
}  // namespace cukiln::bench
