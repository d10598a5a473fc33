// Prefills a prompt with Kimi Delta Attention, and then decodes from its state in a pool.
//
// Each token of the prompt stores its own number under a key of its own. Decoding then asks for those keys.
#include <cmath>
#include <cstdio>
#include <cukiln/cukiln.hpp>
#include <cukiln/host_tensor.hpp>
#include <cukiln/ops/kda.hpp>
#include <vector>

namespace {

using cukiln::DType;

constexpr std::int64_t kHeadSize = 128;
constexpr std::int64_t kPromptTokens = 100;
constexpr std::int64_t kSlots = 4;

/// One projection, as a model makes it: for each token q, k, v and g side by side, and then beta.
class Projection {
 public:
  /// Token i asks for and writes to key `first_key + i`.
  Projection(std::int64_t tokens, std::int64_t first_key, double beta_logit) : tokens_(tokens) {
    std::vector<std::uint16_t> rows(tokens * kRow);
    const cukiln::host::Elements elements({rows.data(), DType::bf16, {tokens, kRow}});
    for (std::int64_t token = 0; token < tokens; ++token) {
      elements.set(1, token, first_key + token);
      elements.set(1, token, kHeadSize + first_key + token);
      elements.set(static_cast<double>(token), token, 2 * kHeadSize);
      // A gate this low forgets nothing.
      for (std::int64_t i = 0; i < kHeadSize; ++i) elements.set(-30, token, 3 * kHeadSize + i);
      elements.set(beta_logit, token, 4 * kHeadSize);
    }
    memory_ = cukiln::DeviceBuffer(rows);
  }

  cukiln::kda::Inputs inputs() const {
    const auto* const first = static_cast<const std::uint16_t*>(memory_.data());
    const auto slice = [&](std::int64_t index) {
      return cukiln::TensorView(first + index * kHeadSize, DType::bf16, {1, tokens_, 1, kHeadSize},
                                {tokens_ * kRow, kRow, kHeadSize, 1});
    };
    return {.q = slice(0),
            .k = slice(1),
            .v = slice(2),
            .g = slice(3),
            .beta = {first + 4 * kHeadSize, DType::bf16, {1, tokens_, 1}, {tokens_ * kRow, kRow, 1}}};
  }

 private:
  static constexpr std::int64_t kRow = 4 * kHeadSize + 8;

  std::int64_t tokens_;
  cukiln::DeviceBuffer memory_;
};

}  // namespace

int main() try {
  cukiln::Runtime runtime;
  const cukiln::OwnedStream stream;
  const cukiln::kda::Options options{.scale = 1, .lower_bound = -5};

  cukiln::DeviceBuffer pool(kSlots * kHeadSize * kHeadSize * sizeof(float));
  pool.fill(0);
  const cukiln::DeviceBuffer slot(std::vector<std::int32_t>{2});
  const cukiln::kda::States states{.state_pool = {pool.data(), DType::f32, {kSlots, 1, kHeadSize, kHeadSize}},
                                   .state_indices = {slot.data(), DType::i32, {1}}};
  const cukiln::DeviceBuffer out(kPromptTokens * kHeadSize * sizeof(std::uint16_t));

  const Projection prompt(kPromptTokens, 0, 30);
  const cukiln::DeviceBuffer workspace(
      cukiln::kda::fwd_workspace_bytes(runtime, stream, prompt.inputs(), options, states));
  cukiln::kda::fwd(runtime, stream, prompt.inputs(), options,
                   {out.data(), DType::bf16, {1, kPromptTokens, 1, kHeadSize}}, states,
                   {workspace.data(), workspace.size()});

  for (const int key : {7, 42, 99}) {
    const Projection question(1, key, -30);
    cukiln::kda::decode(runtime, stream, question.inputs(), options,
                        {out.data(), DType::bf16, {1, 1, 1, kHeadSize}}, states);
    const double answer = cukiln::host::decode(DType::bf16, out.to_vector<std::uint16_t>().data());
    std::printf("key %d holds %g\n", key, answer);
    if (!(std::abs(answer - key) <= 0.5)) return 1;
  }
  return 0;
} catch (const cukiln::Error& error) {
  std::fprintf(stderr, "%s\n%s", error.what(), error.log().c_str());
  return 1;
}
