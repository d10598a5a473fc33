// Prefill where keys repeat or span few directions, so that updates cancel and rounding errors would not.
#include <algorithm>
#include <array>
#include <cmath>
#include <initializer_list>
#include <utility>

#include "tests/kernel_templates/delta/support.hpp"

namespace cukiln::test {
namespace {

using detail::concat;

using AlikeKeysGpu = ForwardTest;

TEST_P(AlikeKeysGpu, RepeatedKeysStayCloseToTheRecurrence) {
  const HostCase inputs = make("num_tokens=16384 heads=1");
  const TensorView& keys = inputs.view("k");
  for (int token = 1; token < 16384; ++token) host::copy(slice(keys, 1, 0), slice(keys, 1, token));
  fill(inputs, "beta", 8);
  fill(inputs, "A_log", 0);
  // Around -10, a chunk's decay is about one rounding step of bf16, which is the hardest case.
  for (const double bias : {-10, -20}) {
    fill(inputs, "dt_bias", bias);
    const HostCase found = results_of(inputs), expected = inputs.expected();
    for (const char* name : {"out", "final_state"})
      EXPECT_TRUE(is_within(0.011, found.view(name), expected.view(name))) << name << bias;
  }
}

/// Each token's key is a mixture of a few, `weight(token, key)` of each, plus noise.
struct FewKeys {
  const char* name;
  int keys;
  double (*weight)(int token, int key, host::Random& random);
  double noise;
};

double always(int /*token*/, int /*key*/, host::Random& /*random*/) { return 1; }

/// 8192 tokens with such keys, other ones in each of three heads, and with the gate's slope at 1.
HostCase case_of(const char* rule, const FewKeys& kind, std::string_view settings) {
  constexpr int kTokens = 8192;
  constexpr int kHeads = 3;
  HostCase inputs(concat(rule, ".fwd"),
                  concat("has_initial_state=false heads=", kHeads, " num_tokens=", kTokens, " ", settings));
  fill(inputs, "A_log", 0);
  host::Random random(1);
  for (int head = 0; head < kHeads; ++head) {
    std::vector<std::array<double, 128>> keys(kind.keys);
    for (auto& key : keys) std::ranges::generate(key, [&] { return random.normal(); });
    for (int token = 0; token < kTokens; ++token) {
      std::array<double, 128> mixed{};
      for (int key = 0; key < kind.keys; ++key) {
        const double weight = kind.weight(token, key, random);
        for (int channel = 0; channel < 128; ++channel) mixed[channel] += weight * keys[key][channel];
      }
      auto next = mixed.begin();
      host::Random::fill(slice(slice(inputs.view("k"), 1, token), 2, head),
                         [&] { return *next++ + kind.noise * random.normal(); });
    }
  }
  return inputs;
}

void expect_each_head_within(double rms, const HostCase& inputs, std::initializer_list<double> biases) {
  for (const double bias : biases) {
    fill(inputs, "dt_bias", bias);
    const HostCase found = results_of(inputs), expected = inputs.expected();
    for (const auto& [name, axis] : {std::pair{"out", 2}, std::pair{"final_state", 1}}) {
      for (int head = 0; head < found.view(name).shape[axis]; ++head) {
        EXPECT_TRUE(
            is_within(rms, slice(found.view(name), axis, head), slice(expected.view(name), axis, head)))
            << name << ", head " << head << ", bias " << bias;
      }
    }
  }
}

TEST_P(AlikeKeysGpu, KeysInFewDirectionsStayCloseUnderSlowGates) {
  const FewKeys kinds[] = {
      {"nearly identical", 1, always, 0.003},
      {"1% apart", 1, always, 0.01},
      {"alike", 1, always, 0.03},
      {"a period of 9", 9, [](int token, int key, host::Random&) { return token % 9 == key ? 1.0 : 0.0; }, 0},
      {"in a plane", 2, [](int, int, host::Random& random) { return random.normal(); }, 0},
  };
  for (const FewKeys& kind : kinds) {
    const HostCase inputs = case_of(GetParam(), kind, "");
    fill(inputs, "beta", 8);
    SCOPED_TRACE(kind.name);
    expect_each_head_within(0.02, inputs, {-10, -8});
  }
}

// A step then nearly reflects the state, so an error of a thousandth in beta decides whether it grows.
TEST_P(AlikeKeysGpu, SimilarKeysStayCloseAsBetaNearsTwo) {
  const HostCase inputs = case_of(GetParam(), {"1% apart", 1, always, 0.01}, "allow_neg_eigval=true");
  for (const double beta : {1.85, 1.9, 1.99, 1.999999}) {
    fill(inputs, "beta", std::log(beta / (2 - beta)));
    SCOPED_TRACE(concat("beta ", beta));
    expect_each_head_within(0.02, inputs, {-20, -10});
  }
}

// Just short of a hard chunk, every token is rounded alike and errors hardly die away.
TEST_P(AlikeKeysGpu, KeysInTurnStayCloseUnderAStrongGivenBeta) {
  const FewKeys kinds[] = {
      {"one", 1, always, 0},
      {"a period of 2", 2, [](int token, int key, host::Random&) { return token % 2 == key ? 1.0 : 0.0; }, 0},
  };
  for (const FewKeys& kind : kinds) {
    const HostCase inputs = case_of(GetParam(), kind, "use_beta_sigmoid_in_kernel=false");
    fill(inputs, "beta", 1.85);
    SCOPED_TRACE(kind.name);
    expect_each_head_within(0.02, inputs, {-20, -9});
  }
}

TEST_P(AlikeKeysGpu, RepeatedKeysStayFiniteInWholeChunks) {
  const HostCase inputs = make("num_tokens=2048 heads=1");
  const TensorView& keys = inputs.view("k");
  for (int token = 1; token < 2048; ++token) host::copy(slice(keys, 1, 0), slice(keys, 1, token));
  fill(inputs, "beta", 8);
  fill(inputs, "dt_bias", -20);
  EXPECT_TRUE(is_within(0.02, results_of(inputs).view("out"), inputs.expected().view("out")));
}

CUKILN_FOR_BOTH_RULES(AlikeKeysGpu);

}  // namespace
}  // namespace cukiln::test
