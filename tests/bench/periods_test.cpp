#include "tools/bench/periods.hpp"

#include <cukiln/detail/operation_case.hpp>

#include "tests/bench/support.hpp"

namespace cukiln::bench {
namespace {

class Revisiting final : public detail::Operation {
 public:
  enum class Afterwards { nothing, reads, writes, refills };

  Revisiting() : Operation("toy.revisiting", "") {}

  detail::TensorField x = input("x", "");
  detail::TensorField y = input("y", "");
  detail::Field<Afterwards> afterwards =
      option<Afterwards>("afterwards", "", {"nothing", "reads", "writes", "refills"});

  void layout(detail::Layouts& layouts) const override {
    layouts.set(x, DType::bf16, {1000, 20000}, {1, 1000});
    layouts.set(y, DType::f32, {1});
  }
  void generate(const detail::Call& call, host::Random& random) const override {
    Operation::generate(call, random);
    if (call[afterwards] == Afterwards::reads)
      host::Elements(call[y]).set(host::Elements(call[x]).get(500, 7), 0);
    if (call[afterwards] == Afterwards::writes) host::Elements(call[x]).set(1000, 999, 19999);
    if (call[afterwards] == Afterwards::refills) random.fill_uniform(call[x]);
  }
  void infer(detail::Call& /*call*/) const override {}
  void prepare(detail::Plan& /*plan*/) const override {}
  void bind(const detail::Call& /*call*/, detail::Launches& /*launches*/) const override {}
  void reference(const detail::Call& /*call*/) const override {}
  std::vector<std::string> examples() const override { return {}; }
};

/// Whether the short cut was taken. If so, it must give what a whole case gives.
bool takes_the_short_cut(const detail::Operation& operation, const std::string& settings) {
  const detail::Values values = operation.usual(detail::split_settings(settings));
  const std::optional<Periods> quick = generate_periods(operation, values, 7);
  if (!quick) return false;
  const Periods whole = periods_of(detail::HostCase(operation, values, 7).call());
  EXPECT_TRUE(quick->bytes == whole.bytes) << operation.name() << " " << settings;
  EXPECT_EQ(quick->cost.bytes, whole.cost.bytes) << operation.name() << " " << settings;
  return true;
}

TEST(BenchPeriods, ALargeTensorIsOnePeriodUnlessItWasEdited) {
  const auto& operation = detail::described<Revisiting>();
  const auto kept_bytes = [&](const char* afterwards) {
    const detail::HostCase whole(operation, operation.usual({{"afterwards", afterwards}}));
    return periods_of(detail::HostCase(whole).call()).bytes.at(0).at(0).size();
  };
  EXPECT_EQ(kept_bytes("nothing"), 2 * host::Random::kPeriod);
  EXPECT_EQ(kept_bytes("writes"), 2 * 1000 * 20000);
}

TEST(BenchPeriods, TheShortCutIsLeftWhenAGeneratorComesBack) {
  const auto& operation = detail::described<Revisiting>();
  EXPECT_FALSE(takes_the_short_cut(operation, "afterwards=reads"));
  EXPECT_FALSE(takes_the_short_cut(operation, "afterwards=writes"));
  if (!takes_the_short_cut(operation, "afterwards=nothing"))
    GTEST_SKIP() << "mincore calls every page touched here";
  EXPECT_TRUE(takes_the_short_cut(operation, "afterwards=refills"));
}

TEST(BenchPeriods, TheShortCutGivesEveryOperationTheSameInputs) {
  int taken = 0;
  for (const detail::Operation* operation : detail::operations()) {
    for (const std::string& example : operation->examples())
      taken += takes_the_short_cut(*operation, example) ? 1 : 0;
  }
  EXPECT_GT(taken, 0);
}

}  // namespace
}  // namespace cukiln::bench
