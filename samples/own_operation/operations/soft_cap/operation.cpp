#include <cmath>
#include <cukiln/operation.hpp>

namespace {

using namespace cukiln;
using namespace cukiln::kit;

struct SoftCap final : Operation {
  Size num_tokens = count("num_tokens", "Rows of x").usual(8192);
  Size hidden = size("hidden", "Columns of x").multiple_of(8).at_most(1 << 30).usual(4096);
  Type dtype = dtypes("dtype", "Of x and out", {DType::bf16, DType::f16, DType::f32});
  Real cap = real("cap", "The limit that results approach").defaults_to(30);
  Size threads = tunable("threads", "In a block", {128, 256, 512}).defaults_to(256);

  Tensor x = input("x", "Logits", dtype, {num_tokens, hidden}).any_row_stride().aligned(16).normal(0, 20);
  Tensor out = output("out", "The capped logits", x).aligned(16).may_be(x);

  SoftCap() : Operation("engine.soft_cap", "Limits values smoothly: cap * tanh(x / cap)") {
    within({.relative = 0x1p-7, .absolute = 1e-6});
    examples({"num_tokens=33 hidden=72", "num_tokens=5 hidden=4096 dtype=f32 cap=2"});
  }

  void prepare(Plan& plan) const override { plan.add(0, "soft_cap", plan[dtype], plan[hidden]); }

  void bind(const Call& call, Launches& launches) const override {
    require(call[cap] > 0, "cap must be more than 0");
    const std::int64_t block = launches.plan()[threads];
    const std::int64_t blocks = (call[num_tokens] * call[hidden] / 8 + block - 1) / block;
    launches.add(0, {.grid = blocks, .block = block}, call.data(x), call[x].strides[0], call.data(out),
                 call[num_tokens], call.narrow(cap));
  }

  void reference(const Call& call) const override {
    const host::Elements from = call.elements(x), to = call.elements(out);
    for (std::int64_t token = 0; token < call[num_tokens]; ++token) {
      for (std::int64_t column = 0; column < call[hidden]; ++column)
        to.set(call[cap] * std::tanh(from.get(token, column) / call[cap]), token, column);
    }
  }
};

const Registered<SoftCap> kSoftCap;

}  // namespace
