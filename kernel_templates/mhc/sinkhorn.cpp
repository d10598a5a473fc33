#include "mhc/reference.hpp"
#include "mhc/streams_operation.hpp"

namespace cukiln::mhc {
namespace {

using namespace detail;
using reference::Numbers;
using reference::read;
using reference::write;

class SinkhornOperation : public TokenOperation {
 public:
  TensorField x = input("x", "Logits, (num_tokens, mhc_mult, mhc_mult)");

  Field<std::int64_t> repeat = repeat_option("repeat");
  Field<double> eps = option<double>("eps", "Added to the softmax and to each divisor").defaults_to(1e-6);

  void infer(Call& call) const override {
    call.set(num_tokens, call.ranked(x, 3).shape[0]);
    call.set(streams, call[x].shape[1]);
  }

  host::Tolerance tolerance(const Values& /*values*/, const TensorInfo& /*tensor*/) const override {
    return {.relative = 1e-5, .absolute = 3e-6};
  }

  std::vector<std::string> examples() const override {
    return {"num_tokens=77", "num_tokens=33 repeat=47 eps=0.01", "num_tokens=5 mhc_mult=2 repeat=1",
            "num_tokens=40 mhc_mult=8 repeat=20"};
  }

  void run_call(Runtime& runtime, Stream stream, Call call, const Options& options) const {
    call.set(repeat, options.sinkhorn_repeat);
    call.set(eps, options.sinkhorn_eps);
    run(runtime, stream, call);
  }

 protected:
  using TokenOperation::TokenOperation;

  static constexpr std::int64_t kThreads = 32;

  LaunchConfig over_tokens(const Call& call) const {
    return {.grid = ceil_div(call[num_tokens], kThreads), .block = kThreads};
  }
  std::vector<Numbers> steps_of(const Call& call, std::int64_t token) const {
    return reference::sinkhorn_steps(read(call[x], token), call[streams], call[repeat], call[eps]);
  }
};

class SinkhornForward final : public SinkhornOperation {
 public:
  SinkhornForward()
      : SinkhornOperation("mhc.sinkhorn_fwd", "Takes matrices of logits towards doubly stochastic ones") {}

  TensorField out = output("out", "The matrices").may_be(x);

  void layout(Layouts& layouts) const override {
    state_matrices(layouts, x).any_stride(0);
    state_matrices(layouts, out);
  }

  void prepare(Plan& plan) const override {
    plan.add(0, "mhc/sinkhorn.cu", "sinkhorn_fwd", plan[streams], kThreads);
  }

  void bind(const Call& call, Launches& launches) const override {
    launches.add(0, over_tokens(call), call[x].data, call[x].strides[0], call[out].data,
                 static_cast<int>(call[repeat]), static_cast<float>(call[eps]), call[num_tokens]);
  }

  void reference(const Call& call) const override {
    for (std::int64_t t = 0; t < call[num_tokens]; ++t) write(steps_of(call, t).back(), call[out], t);
  }
};

class SinkhornBackward final : public SinkhornOperation {
 public:
  SinkhornBackward() : SinkhornOperation("mhc.sinkhorn_bwd", "The gradient of sinkhorn_fwd") {}

  TensorField grad_out = input("grad_out", "The gradient of the matrices");
  TensorField grad_x = output("grad_x", "The gradient of x").may_be(grad_out);

  void layout(Layouts& layouts) const override {
    state_matrices(layouts, x).any_stride(0);
    for (const TensorField& field : {grad_out, grad_x}) state_matrices(layouts, field);
  }

  void prepare(Plan& plan) const override {
    plan.add(0, "mhc/sinkhorn.cu", "sinkhorn_bwd", plan[streams], kThreads);
  }

  void bind(const Call& call, Launches& launches) const override {
    launches.add(0, over_tokens(call), call[grad_out].data, call[x].data, call[x].strides[0],
                 call[grad_x].data, static_cast<int>(call[repeat]), static_cast<float>(call[eps]),
                 call[num_tokens]);
  }

  void reference(const Call& call) const override {
    const std::size_t order = call[streams];
    for (std::int64_t t = 0; t < call[num_tokens]; ++t) {
      const std::vector<Numbers> steps = steps_of(call, t);
      Numbers grad = read(call[grad_out], t);
      for (std::size_t step = steps.size() - 2; step > 0; --step) {
        undo_step(grad, steps[step], order, step % 2 == 1, call[eps]);
      }
      // The softmax is an exponential, whose slope is its value, and then a step along rows that sum to 1.
      undo_step(grad, steps[0], order, false, 0);
      for (std::size_t i = 0; i < grad.size(); ++i) grad[i] *= steps[0][i];
      write(grad, call[grad_x], t);
    }
  }

 private:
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

const Registration kSinkhornForward = registration<SinkhornForward>();
const Registration kSinkhornBackward = registration<SinkhornBackward>();

}  // namespace

void sinkhorn_fwd(Runtime& runtime, Stream stream, const TensorView& x, const Options& options,
                  const TensorView& out) {
  const auto& op = described<SinkhornForward>();
  op.run_call(runtime, stream, call_with(op, {x, out}), options);
}

void sinkhorn_bwd(Runtime& runtime, Stream stream, const TensorView& grad_out, const TensorView& x,
                  const Options& options, const TensorView& grad_x) {
  const auto& op = described<SinkhornBackward>();
  op.run_call(runtime, stream, call_with(op, {x, grad_out, grad_x}), options);
}

}  // namespace cukiln::mhc
