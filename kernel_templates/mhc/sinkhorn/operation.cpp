#include "mhc/mixes.hpp"

namespace cukiln::mhc {
namespace {

struct SinkhornInputs {
  explicit SinkhornInputs(Operation& owner) : op(owner) {
    op.within({.relative = 1e-5, .absolute = 3e-6});
    op.examples({"num_tokens=77", "num_tokens=33 repeat=47 eps=0.01", "num_tokens=5 mhc_mult=2 repeat=1",
                 "num_tokens=40 mhc_mult=8 repeat=20"});
  }

  LaunchConfig over_tokens(const Call& call) const {
    return {.grid = ceil_div(call[tokens.count], kWarp), .block = kWarp};
  }
  std::vector<Numbers> steps_of(const Call& call, i64 token) const {
    return reference::sinkhorn_steps(read(call[x], token), call[tokens.streams], call[repeat], call[eps]);
  }

  Operation& op;
  Tokens tokens{op, stream_count(op)};
  Tensor x = tokens.matrices_in("x", "Logits").any_stride(0);
  Size repeat = repeat_option(op, "repeat");
  Real eps = sinkhorn_eps_option(op, "eps");
};

struct SinkhornForward final : Operation {
  SinkhornInputs in{*this};
  Tensor out = in.tokens.matrices_out("out", "The matrices").may_be(in.x);

  SinkhornForward()
      : Operation("mhc.sinkhorn_fwd", "Takes matrices of logits towards doubly stochastic ones") {
    cpp("(x, Options options{sinkhorn_eps: eps, sinkhorn_repeat: repeat}, out)");
  }

  void prepare(Plan& plan) const override { plan.add(0, "sinkhorn_fwd", plan[in.tokens.streams], kWarp); }

  void bind(const Call& call, Launches& launches) const override {
    launches.add(0, in.over_tokens(call), call.data(in.x), call[in.x].strides[0], call.data(out),
                 call.narrow(in.repeat), call.narrow(in.eps), call[in.tokens.count]);
  }

  void reference(const Call& call) const override {
    for (i64 t = 0; t < call[in.tokens.count]; ++t) write(in.steps_of(call, t).back(), call[out], t);
  }
};

struct SinkhornBackward final : Operation {
  SinkhornInputs in{*this};
  Tensor grad_out = in.tokens.matrices_in("grad_out", "The gradient of the matrices");
  Tensor grad_x = in.tokens.matrices_out("grad_x", "The gradient of x").may_be(grad_out);

  SinkhornBackward() : Operation("mhc.sinkhorn_bwd", "The gradient of sinkhorn_fwd") {
    cpp("(grad_out, x, Options options{sinkhorn_eps: eps, sinkhorn_repeat: repeat}, grad_x)");
  }

  void prepare(Plan& plan) const override { plan.add(0, "sinkhorn_bwd", plan[in.tokens.streams], kWarp); }

  void bind(const Call& call, Launches& launches) const override {
    launches.add(0, in.over_tokens(call), call.data(grad_out), call.data(in.x), call[in.x].strides[0],
                 call.data(grad_x), call.narrow(in.repeat), call.narrow(in.eps), call[in.tokens.count]);
  }

  void reference(const Call& call) const override {
    const std::size_t order = call[in.tokens.streams];
    for (i64 t = 0; t < call[in.tokens.count]; ++t) {
      const std::vector<Numbers> steps = in.steps_of(call, t);
      Numbers grad = read(call[grad_out], t);
      for (std::size_t step = steps.size() - 2; step > 0; --step) {
        undo_step(grad, steps[step], order, step % 2 == 1, call[in.eps]);
      }
      // The softmax is an exponential, whose slope is its value, and then a step along rows that sum to 1.
      undo_step(grad, steps[0], order, false, 0);
      for (std::size_t i = 0; i < grad.size(); ++i) grad[i] *= steps[0][i];
      write(grad, call[grad_x], t);
    }
  }

  static void undo_step(Numbers& grad, const Numbers& before, std::size_t order, bool by_column,
                        double addend) {
    for (std::size_t line = 0; line < order; ++line) {
      const auto at = [&](std::size_t i) { return by_column ? i * order + line : line * order + i; };
      double divisor = addend, overlap = 0;
      for (std::size_t i = 0; i < order; ++i) {
        divisor += before[at(i)];
        overlap += grad[at(i)] * before[at(i)];
      }
      for (std::size_t i = 0; i < order; ++i) grad[at(i)] = (grad[at(i)] - overlap / divisor) / divisor;
    }
  }
};

const Registered<SinkhornForward> kSinkhornForward;
const Registered<SinkhornBackward> kSinkhornBackward;

}  // namespace
}  // namespace cukiln::mhc
