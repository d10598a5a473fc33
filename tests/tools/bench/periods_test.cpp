#include "tools/bench/periods.hpp"

#include <cukiln/testing/operation_case.hpp>

#include "tests/tools/bench/support.hpp"

namespace cukiln::bench {
namespace {

class Revisiting final : public kit::Operation {
 public:
  enum class Afterwards { nothing, writes };

  Revisiting() : Operation("toy.revisiting", "") {}

  kit::Tensor x = input("x", "", DType::bf16, {1000, 20000}).strided({1, 1000});
  kit::Field<Afterwards> afterwards = option<Afterwards>("afterwards", "");

  void generate(const kit::Call& call, host::Random& random) const override {
    Operation::generate(call, random);
    if (call[afterwards] == Afterwards::writes) host::Elements(call[x]).set(1000, 999, 19999);
  }
  void prepare(kit::Plan& /*plan*/) const override {}
  void bind(const kit::Call& /*call*/, kit::Launches& /*launches*/) const override {}
  void reference(const kit::Call& /*call*/) const override {}
};

TEST(BenchPeriods, ALargeTensorIsOnePeriodUnlessItWasEdited) {
  const auto& operation = kit::described<Revisiting>();
  const auto kept_bytes = [&](const char* afterwards) {
    const testing::HostCase whole(operation, operation.usual({{"afterwards", afterwards}}));
    return periods_of(testing::HostCase(whole).call()).bytes.at(0).at(0).size();
  };
  EXPECT_EQ(kept_bytes("nothing"), 2 * host::Random::kPeriod);
  EXPECT_EQ(kept_bytes("writes"), 2 * 1000 * 20000);
}

}  // namespace
}  // namespace cukiln::bench
