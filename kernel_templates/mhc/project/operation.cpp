#include "mhc/project/projector.hpp"

namespace cukiln::mhc {
namespace {

struct NormFnForward final : Operation {
  Tokens tokens = stream_tokens(*this);
  Size channels = any_channels(tokens);
  ProjectionInputs in{tokens, channels};
  Flag save = flag("save_for_backward", "Write the last two outputs", true);
  Tensor out = output("out", "Logits", DType::f32, {tokens.count, channels});
  Tensor products = output("products", "The logits before normalisation", out).when(save).shows(save);
  Tensor square_sums =
      output("square_sums", "Each token's sum of squares", DType::f32, {tokens.count}).when(save);
  ProjectorTunables tunables{*this};

  NormFnForward() : Operation("mhc.pre_norm_fn_fwd", "Projects the RMS-normalised streams to mix logits") {
    within({.relative = 1e-5, .absolute = 1e-5});
    cpp("(residual, Parameters parameters, Options options, out, ProjectionSaved saved{products, "
        "square_sums}, workspace)");
    examples({"num_tokens=150 hidden=520 has_norm_weight=true",
              "num_tokens=19 mhc_mult=2 hidden=2568 channels=35", "num_tokens=2500 hidden=2304 channels=4",
              "num_tokens=40 mhc_mult=8 hidden=8 save_for_backward=false"});
  }

  void prepare(Plan& plan) const override {
    plan.keep(
        Projector(plan, in, tunables,
                  device_type("MakeLogits", plan[tokens.streams], tokens.hidden(plan), plan[channels])));
  }

  void bind(const Call& call, Launches& launches) const override {
    const auto& projector = launches.kept<Projector>();
    const LogitsData finisher{call.data(out), call.data(products), call.data(square_sums),
                              call.narrow(in.rms_eps)};
    projector.fits_one_pass(launches) ? projector.launch_one_pass(call, launches, finisher)
                                      : projector.launch_passes(call, launches, finisher, call[in.residual]);
  }

  void reference(const Call& call) const override {
    const Numbers weights = in.rounded_weights(call);
    for (i64 t = 0; t < call[tokens.count]; ++t) {
      const reference::Projected projected =
          reference::project(read(call[in.residual], t), weights, call[in.rms_eps]);
      write(projected.logits, call[out], t);
      if (!call[save]) continue;
      write(projected.products, call[products], t);
      write({projected.square_sum}, call[square_sums], t);
    }
  }
};

/// The step before a sublayer: in one pass where the GPU holds all its blocks at once, and otherwise in
/// three.
struct FusedPre {
  enum Variant { kPost = Projector::kVariants, kCollapse };
  static constexpr i64 kRunThreads = 128;

  explicit FusedPre(Operation& owner) : op(owner) {
    op.examples({"num_tokens=150 hidden=520 has_norm_weight=true post_mult_value=2 pre_eps=0.01",
                 "num_tokens=19 mhc_mult=2 hidden=2568 sinkhorn_repeat=3",
                 "num_tokens=40 mhc_mult=8 hidden=8"});
  }

  void prepare(Plan& plan, i64 lead) const {
    plan.keep(Projector(plan, in, tunables,
                        device_type("MakeMixes", plan[tokens.streams], tokens.hidden(plan)), lead));
    plan.add(kCollapse, {"apply_mix_fwd", "../apply_mix/kernel.cu"}, plan[tokens.streams],
             tokens.hidden(plan), kRunThreads);
  }

  /// False where it does not fit.
  bool bind_one_pass(const Call& call, Launches& launches, const TensorView& output = {},
                     const PreviousSublayer& previous = {}) const {
    const auto& projector = launches.kept<Projector>();
    if (!projector.fits_one_pass(launches)) return false;
    projector.launch_one_pass(call, launches, finisher(call, nullptr), call.data(layer_input), output,
                              previous);
    return true;
  }

  void bind_passes(const Call& call, Launches& launches, const TensorView& source) const {
    auto* pre_mix = launches.workspace<float>(call[tokens.count] * call[tokens.streams] * 4);
    launches.kept<Projector>().launch_passes(call, launches, finisher(call, pre_mix), source);
    launches.add(kCollapse, tokens.over_runs(call, kRunThreads), streams_of(source), pre_mix,
                 call.data(layer_input), call[tokens.count]);
  }

  FinishedMixesData<> finisher(const Call& call, float* pre_mix) const {
    return {{call.data(scale), call.data(base), call.narrow(pre_eps), call.narrow(post_mult_value)},
            {pre_mix, call.data(post_mix), call.data(comb_mix)},
            call.narrow(in.rms_eps),
            call.narrow(sinkhorn_eps),
            call.narrow(sinkhorn_repeat)};
  }

  void reference(const Call& call, const TensorView& source) const {
    const Numbers weights = in.rounded_weights(call);
    for (i64 t = 0; t < call[tokens.count]; ++t) {
      const Numbers x = read(source, t);
      const reference::Split mixes =
          reference::split(reference::project(x, weights, call[in.rms_eps]).logits, call[tokens.streams],
                           {call[scale], call[base], call[pre_eps], call[post_mult_value]});
      write(mixes.post, call[post_mix], t);
      write(reference::sinkhorn_steps(mixes.comb, call[tokens.streams], call[sinkhorn_repeat],
                                      call[sinkhorn_eps])
                .back(),
            call[comb_mix], t);
      write(reference::collapse(x, mixes.pre), call[layer_input], t);
    }
  }

  Operation& op;
  Tokens tokens = stream_tokens(op);
  ProjectionInputs in{tokens, tokens.streams*(tokens.streams + 2)};
  Tensor scale = op.input("scale", "A factor for each mix", DType::f32, {3});
  Tensor base = op.input("base", "An offset for each channel", DType::f32, {in.channels});
  Tensor post_mix =
      tokens.weights_out("post_mix", "Write weights").within({.relative = 1e-4, .absolute = 1e-5});
  Tensor comb_mix =
      tokens.matrices_out("comb_mix", "Mixing matrices").within({.relative = 1e-4, .absolute = 1e-5});
  Tensor layer_input =
      tokens.rows_out("layer_input", "The sublayer's input").within({.relative = 0x1p-7, .absolute = 1e-4});
  Real pre_eps = pre_eps_option(op);
  Real post_mult_value = post_mult_option(op);
  Real sinkhorn_eps = sinkhorn_eps_option(op, "sinkhorn_eps");
  Size sinkhorn_repeat = repeat_option(op, "sinkhorn_repeat");
  ProjectorTunables tunables{op};
};

struct PreBigFuse final : Operation {
  FusedPre pre{*this};

  PreBigFuse() : Operation("mhc.pre_big_fuse", "The whole step before a sublayer, for inference") {
    cpp("(residual, Parameters parameters{fn, scale, base, norm_weight}, Options options{rms_eps, pre_eps, "
        "post_mult_value, sinkhorn_eps, sinkhorn_repeat}, "
        "Mixes mixes{post: post_mix, comb: comb_mix}, layer_input, workspace)");
  }

  void prepare(Plan& plan) const override { pre.prepare(plan, 0); }
  void bind(const Call& call, Launches& launches) const override {
    if (!pre.bind_one_pass(call, launches)) pre.bind_passes(call, launches, call[pre.in.residual]);
  }
  void reference(const Call& call) const override { pre.reference(call, call[pre.in.residual]); }
};

struct PostPreBigFuse final : Operation {
  FusedPre pre{*this};
  const Tokens& tokens = pre.tokens;
  Tensor residual = pre.in.residual;
  Tensor x = tokens.rows_in("x", "The previous sublayer's output");
  Tensor previous_post = tokens.weights_in("previous_post_mix", "Its write weights");
  Tensor previous_comb = tokens.matrices_in("previous_comb_mix", "Its mixing matrices");
  Tensor new_residual =
      tokens.streams_out("new_residual", "The streams between the two sublayers").may_be(residual);
  Size lead =
      tunable("lead", "Tiles by which the first step runs ahead of the collapse", {1, 2, 3}).defaults_to(3);

  PostPreBigFuse()
      : Operation("mhc.post_pre_big_fuse", "post_fwd of one sublayer with pre_big_fuse of the next") {
    cpp("(x, residual, Mixes previous_mixes{post: previous_post_mix, comb: previous_comb_mix}, Parameters "
        "parameters, Options options, new_residual, "
        "Mixes mixes{post: post_mix, comb: comb_mix}, layer_input, workspace)");
  }

  void prepare(Plan& plan) const override {
    pre.prepare(plan, plan[lead]);
    plan.add(FusedPre::kPost, {"post_fwd", "../post/kernel.cu"}, plan[tokens.streams], tokens.hidden(plan),
             FusedPre::kRunThreads);
  }

  void bind(const Call& call, Launches& launches) const override {
    const Address post = call.data(previous_post), comb = call.data(previous_comb),
                  mixed = call.data(new_residual);
    if (pre.bind_one_pass(call, launches, call[x], {post, comb, mixed})) return;
    launches.add(FusedPre::kPost, tokens.over_runs(call, FusedPre::kRunThreads), streams_of(call[x]),
                 streams_of(call[residual]), post, comb, mixed, call[tokens.count]);
    pre.bind_passes(call, launches, call[new_residual]);
  }

  void reference(const Call& call) const override {
    for (i64 t = 0; t < call[tokens.count]; ++t) {
      write(reference::post(read(call[x], t), read(call[residual], t), read(call[previous_post], t),
                            read(call[previous_comb], t)),
            call[new_residual], t);
    }
    pre.reference(call, call[new_residual]);
  }
};

const Registered<NormFnForward> kNormFnForward;
const Registered<PreBigFuse> kPreBigFuse;
const Registered<PostPreBigFuse> kPostPreBigFuse;

}  // namespace
}  // namespace cukiln::mhc
