#include "mhc/mixes.hpp"

namespace cukiln::mhc {
namespace {

constexpr i64 kThreads = 128;

Size split_count(Operation& op) {
  return op.count("splits", "Partial sums of each kind").between(1, 4096).usual(16);
}

/// The projection's sums, for a norm over each of a token's groups of columns.
struct GroupSums {
  explicit GroupSums(Operation& owner) : op(owner) {}

  double normaliser(const Call& call, double square_sum) const {
    return 1 / std::sqrt(square_sum / static_cast<double>(call[group_size]) + call[rms_eps]);
  }

  Operation& op;
  Size tokens = op.count("num_tokens", "Tokens").at_most(1 << 28).usual(4096);
  Size groups = op.size("groups", "Groups of columns, each with a norm of its own").at_most(64).usual(1);
  Size channels = op.size("channels", "Logits of a token").at_most(256).usual(24);
  Size group_size = op.integer("rms_group_size", "Columns of a group").per_call().at_least(1).usual(16384);
  Real rms_eps = op.real("rms_eps", "Added to the mean square").defaults_to(1e-6);
};

struct ReducePartialsForward final : Operation {
  GroupSums sums{*this};
  Size splits = split_count(*this);
  Tensor split_products = input("split_products", "Partial products", DType::f32,
                                {splits, sums.tokens, sums.groups, sums.channels});
  Tensor split_squares =
      input("split_square_sums", "Partial sums of squares", DType::f32, {splits, sums.tokens, sums.groups})
          .uniform(500, 1500);
  Tensor out = output("out", "The logits", DType::f32, {sums.tokens, sums.channels});
  Tensor products =
      output("products", "The summed products", DType::f32, {sums.tokens, sums.groups, sums.channels});
  Tensor square_sums = output("square_sums", "The summed squares", DType::f32, {sums.tokens, sums.groups});

  ReducePartialsForward()
      : Operation("mhc.reduce_partials_fwd", "Adds a split projection's partial sums, and normalises them") {
    within({.relative = 2e-6, .absolute = 1e-5});
    examples({"num_tokens=37", "num_tokens=5 groups=3 channels=7 splits=19 rms_group_size=96"});
  }

  void prepare(Plan& plan) const override {
    plan.add(0, "reduce_partials_fwd", plan[sums.groups], plan[sums.channels]);
  }
  void bind(const Call& call, Launches& launches) const override {
    launches.add(0, {.grid = ceil_div(call[sums.tokens] * call[sums.channels], kThreads), .block = kThreads},
                 call.data(split_products), call.data(split_squares), call.data(products),
                 call.data(square_sums), call.data(out), call[sums.tokens], call.narrow(splits),
                 static_cast<float>(call[sums.group_size]), call.narrow(sums.rms_eps));
  }
  void reference(const Call& call) const override {
    for (i64 t = 0; t < call[sums.tokens]; ++t) {
      Numbers logits(call[sums.channels]);
      for (i64 group = 0; group < call[sums.groups]; ++group) {
        double square_sum = 0;
        for (i64 split = 0; split < call[splits]; ++split)
          square_sum += call.elements(split_squares).get(split, t, group);
        call.elements(square_sums).set(square_sum, t, group);
        for (i64 channel = 0; channel < call[sums.channels]; ++channel) {
          double product = 0;
          for (i64 split = 0; split < call[splits]; ++split)
            product += call.elements(split_products).get(split, t, group, channel);
          call.elements(products).set(product, t, group, channel);
          logits[channel] += product * sums.normaliser(call, square_sum);
        }
      }
      write(logits, call[out], t);
    }
  }
};

struct ReducePartialsBackward final : Operation {
  static constexpr i64 kGroupLanes = 8;

  GroupSums sums{*this};
  Tensor grad_out = input("grad_out", "The gradient of the logits", DType::f32, {sums.tokens, sums.channels});
  Tensor products =
      input("products", "From the forward pass", DType::f32, {sums.tokens, sums.groups, sums.channels});
  Tensor square_sums = input("square_sums", "From the forward pass", DType::f32, {sums.tokens, sums.groups})
                           .uniform(50, 20000);
  Tensor grad_products =
      output("grad_products", "The gradient of the products", products).within({.relative = 2e-6});
  Tensor grad_square_sums = output("grad_square_sums", "The gradient of the squares", square_sums)
                                .within({.relative = 1e-5, .absolute = 1e-7});

  ReducePartialsBackward() : Operation("mhc.reduce_partials_bwd", "The gradients of reduce_partials_fwd") {
    examples({"num_tokens=37", "num_tokens=5 groups=3 channels=7 rms_group_size=96"});
  }

  void prepare(Plan& plan) const override {
    plan.add(0, "reduce_partials_bwd", plan[sums.groups], plan[sums.channels]);
  }
  void bind(const Call& call, Launches& launches) const override {
    launches.add(
        0,
        {.grid = ceil_div(call[sums.tokens] * call[sums.groups] * kGroupLanes, kThreads), .block = kThreads},
        call.data(grad_out), call.data(products), call.data(square_sums), call.data(grad_products),
        call.data(grad_square_sums), call[sums.tokens], static_cast<float>(call[sums.group_size]),
        call.narrow(sums.rms_eps));
  }
  void reference(const Call& call) const override {
    for (i64 t = 0; t < call[sums.tokens]; ++t) {
      for (i64 group = 0; group < call[sums.groups]; ++group) {
        const double factor = sums.normaliser(call, call.elements(square_sums).get(t, group));
        double dot = 0;
        for (i64 channel = 0; channel < call[sums.channels]; ++channel) {
          const double gradient = call.elements(grad_out).get(t, channel);
          dot += gradient * call.elements(products).get(t, group, channel);
          call.elements(grad_products).set(gradient * factor, t, group, channel);
        }
        call.elements(grad_square_sums)
            .set(-dot * std::pow(factor, 3) / static_cast<double>(2 * call[sums.group_size]), t, group);
      }
    }
  }
};

struct PreFusePartials final : Operation {
  Tokens tokens = stream_tokens(*this);
  Size splits = split_count(*this);
  Formula channels = tokens.streams * (tokens.streams + 2);
  Tensor residual = tokens.streams_in("residual", "The streams");
  Tensor split_products = input("split_products", "Partial products of the projection", DType::f32,
                                {splits, tokens.count, channels})
                              .normal(0, 0.25);
  Tensor split_squares =
      input("split_square_sums", "Partial sums of squares", DType::f32, {splits, tokens.count})
          .uniform(500, 1500);
  Tensor scale = input("scale", "A factor for each mix", DType::f32, {3});
  Tensor base = input("base", "An offset for each channel", DType::f32, {channels});
  Tensor post_mix = tokens.weights_out("post_mix", "Write weights");
  Tensor comb_mix = tokens.matrices_out("comb_mix", "Mixing matrices");
  Tensor layer_input =
      tokens.rows_out("layer_input", "The sublayer's input").within({.relative = 0x1p-7, .absolute = 1e-4});
  Real rms_eps = real("rms_eps", "Added to the mean square").defaults_to(1e-6);
  Real pre_eps = pre_eps_option(*this);
  Real post_mult_value = post_mult_option(*this);
  Real sinkhorn_eps = sinkhorn_eps_option(*this, "sinkhorn_eps");
  Size sinkhorn_repeat = repeat_option(*this, "sinkhorn_repeat");
  Size block_threads = thread_tunable(*this).defaults_to(128);
  Size held = tunable("held_runs", "Runs of columns that a thread loads at a time", {1, 2, 4}).defaults_to(2);

  PreFusePartials()
      : Operation("mhc.pre_fuse_partials", "pre_big_fuse, from a split projection's partial sums") {
    within({.relative = 1e-4, .absolute = 1e-5});
    examples(usual_examples(" splits=3"));
  }

  i64 workers(const Values& values) const {
    return threads_for(tokens.hidden(values) / kStreamRun, values[block_threads]);
  }
  void prepare(Plan& plan) const override {
    plan.add(0, "pre_fuse_partials", plan[tokens.streams], tokens.hidden(plan), plan[held], workers(plan));
  }
  void bind(const Call& call, Launches& launches) const override {
    const FinishedMixesData<> mixes{
        {call.data(scale), call.data(base), call.narrow(pre_eps), call.narrow(post_mult_value)},
        {nullptr, call.data(post_mix), call.data(comb_mix)},
        call.narrow(rms_eps),
        call.narrow(sinkhorn_eps),
        call.narrow(sinkhorn_repeat)};
    launches.add(0, {.grid = call[tokens.count], .block = workers(call) + kWarp}, call.data(split_products),
                 call.data(split_squares), streams_of(call[residual]), mixes, call.data(layer_input),
                 call.narrow(splits));
  }
  void reference(const Call& call) const override {
    const i64 streams = call[tokens.streams];
    for (i64 t = 0; t < call[tokens.count]; ++t) {
      Numbers logits(channels(call));
      double square_sum = 0;
      for (i64 split = 0; split < call[splits]; ++split) {
        square_sum += call.elements(split_squares).get(split, t);
        for (std::size_t channel = 0; channel < logits.size(); ++channel)
          logits[channel] += call.elements(split_products).get(split, t, channel);
      }
      for (double& logit : logits)
        logit /= std::sqrt(square_sum / static_cast<double>(streams * tokens.hidden(call)) + call[rms_eps]);
      const reference::Split mixes =
          reference::split(logits, streams, {call[scale], call[base], call[pre_eps], call[post_mult_value]});
      write(mixes.post, call[post_mix], t);
      write(reference::sinkhorn_steps(mixes.comb, streams, call[sinkhorn_repeat], call[sinkhorn_eps]).back(),
            call[comb_mix], t);
      write(reference::collapse(read(call[residual], t), mixes.pre), call[layer_input], t);
    }
  }
};

const Registered<ReducePartialsForward> kReducePartialsForward;
const Registered<ReducePartialsBackward> kReducePartialsBackward;
const Registered<PreFusePartials> kPreFusePartials;

}  // namespace
}  // namespace cukiln::mhc
