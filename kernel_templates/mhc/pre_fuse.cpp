#include "mhc/projection.hpp"
#include "mhc/reference.hpp"

namespace cukiln::mhc {
namespace {

using namespace detail;
using reference::Numbers;
using reference::read;
using reference::write;

/// The host's side of `MakeMixes` in finishers.cuh.
struct MakeMixesArgument {
  MixParametersArgument parameters;
  void *pre_mix, *post_mix, *comb_mix;
  float rms_eps;
  float sinkhorn_eps;
  int sinkhorn_repeat;
};

/// The step before a sublayer: in one pass where the GPU holds all its blocks at once, and otherwise in
/// three.
class FusedPre : public ProjectingOperation {
 public:
  TensorField scale = input("scale", "A factor for each of the three mixes");
  TensorField base = input("base", "An offset for each channel");
  TensorField post_mix = output("post_mix", "Write weights, (num_tokens, mhc_mult)");
  TensorField comb_mix = output("comb_mix", "Mixing matrices, (num_tokens, mhc_mult, mhc_mult)");
  TensorField layer_input = output("layer_input", "The sublayer's input, (num_tokens, hidden)");

  Field<double> pre_eps = pre_eps_option();
  Field<double> post_mult_value = post_mult_option();
  Field<double> sinkhorn_eps = option<double>("sinkhorn_eps", "As in sinkhorn_fwd").defaults_to(1e-6);
  Field<std::int64_t> sinkhorn_repeat = repeat_option("sinkhorn_repeat");
  Tunables tunables = declare_tunables();

  void infer(Call& call) const override { infer_sizes(call, residual); }

  host::Tolerance tolerance(const Values& /*values*/, const TensorInfo& tensor) const override {
    if (tensor.index < layer_input.index()) return {.relative = 1e-4, .absolute = 1e-5};
    return tensor.index == layer_input.index() ? host::Tolerance{.relative = 0x1p-7, .absolute = 1e-4}
                                               : host::Tolerance{};
  }

  std::vector<std::string> examples() const override {
    return {"num_tokens=150 hidden=520 has_norm_weight=true post_mult_value=2 pre_eps=0.01",
            "num_tokens=19 mhc_mult=2 hidden=2568 sinkhorn_repeat=3", "num_tokens=40 mhc_mult=8 hidden=8"};
  }

  void run_call(Runtime& runtime, Stream stream, Call call, const Options& options) const {
    call.set(rms_eps, options.rms_eps);
    call.set(pre_eps, options.pre_eps);
    call.set(post_mult_value, options.post_mult_value);
    call.set(sinkhorn_eps, options.sinkhorn_eps);
    call.set(sinkhorn_repeat, options.sinkhorn_repeat);
    run(runtime, stream, call);
  }

 protected:
  using ProjectingOperation::ProjectingOperation;

  enum Variant { kPost = Projector::kVariants, kCollapse };
  static constexpr std::int64_t kRunThreads = 128;

  void state_pre(Layouts& layouts) const {
    const std::int64_t channels = layouts[streams] * (layouts[streams] + 2);
    state_streams(layouts, residual);
    state_parameters(layouts, channels, fn, norm_weight);
    layouts.set(scale, DType::f32, {3});
    layouts.set(base, DType::f32, {channels});
    state_weights(layouts, post_mix);
    state_matrices(layouts, comb_mix);
    state_rows(layouts, layer_input);
  }

  void prepare_pre(Plan& plan, std::int64_t lead) const {
    plan.keep(tunables.plan(plan, {plan[streams], plan[hidden], plan[streams] * (plan[streams] + 2), lead},
                            concat("MakeMixes<", plan[streams], ",", plan[hidden], ">")));
    plan.add(kCollapse, "mhc/apply_mix.cu", "apply_mix_fwd", plan[streams], plan[hidden], kRunThreads);
  }

  /// False where it does not fit.
  bool bind_one_pass(const Call& call, Launches& launches, const PreviousSublayer& previous) const {
    const auto& projector = launches.plan().kept<Projector>();
    if (!projector.fits_one_pass(launches)) return false;
    projector.launch_one_pass(launches, {call[residual], call[fn], call[norm_weight], call[layer_input].data},
                              finisher_of(call, nullptr), previous);
    return true;
  }

  void bind_passes(const Call& call, Launches& launches, const TensorView& source) const {
    void* pre_mix = launches.workspace(call[num_tokens] * call[streams] * 4);
    launches.plan().kept<Projector>().launch_passes(launches, {source, call[fn], call[norm_weight]},
                                                    finisher_of(call, pre_mix));
    launches.add(kCollapse, over_runs(call, kRunThreads), StreamsArgument(source), pre_mix,
                 call[layer_input].data, call[num_tokens]);
  }

  void reference_pre(const Call& call, const TensorView& source) const {
    const Numbers weights = reference::projection_weights(call[fn], call[norm_weight]);
    for (std::int64_t t = 0; t < call[num_tokens]; ++t) {
      const Numbers x = read(source, t);
      const reference::Split mixes =
          reference::split(reference::project(x, weights, call[rms_eps]).logits, call[streams],
                           {.scale = call[scale], .base = call[base]},
                           {.pre_eps = call[pre_eps], .post_mult_value = call[post_mult_value]});
      write(mixes.post, call[post_mix], t);
      write(reference::sinkhorn_steps(mixes.comb, call[streams], call[sinkhorn_repeat], call[sinkhorn_eps])
                .back(),
            call[comb_mix], t);
      write(reference::collapse(x, mixes.pre), call[layer_input], t);
    }
  }

 private:
  MakeMixesArgument finisher_of(const Call& call, void* pre_mix) const {
    return {MixParametersArgument(call[scale], call[base], call[pre_eps], call[post_mult_value]),
            pre_mix,
            call[post_mix].data,
            call[comb_mix].data,
            static_cast<float>(call[rms_eps]),
            static_cast<float>(call[sinkhorn_eps]),
            static_cast<int>(call[sinkhorn_repeat])};
  }
};

class PreBigFuse final : public FusedPre {
 public:
  PreBigFuse() : FusedPre("mhc.pre_big_fuse", "The whole step before a sublayer, for inference") {}

  void layout(Layouts& layouts) const override { state_pre(layouts); }
  void prepare(Plan& plan) const override { prepare_pre(plan, 0); }
  void bind(const Call& call, Launches& launches) const override {
    if (!bind_one_pass(call, launches, {})) bind_passes(call, launches, call[residual]);
  }
  void reference(const Call& call) const override { reference_pre(call, call[residual]); }
};

class PostPreBigFuse final : public FusedPre {
 public:
  PostPreBigFuse()
      : FusedPre("mhc.post_pre_big_fuse", "post_fwd of one sublayer with pre_big_fuse of the next") {}

  TensorField x = input("x", "The previous sublayer's output, (num_tokens, hidden)");
  TensorField previous_post = input("previous_post_mix", "Its write weights");
  TensorField previous_comb = input("previous_comb_mix", "Its mixing matrices");
  TensorField new_residual = output("new_residual", "The streams between the two sublayers").may_be(residual);

  Field<std::int64_t> lead =
      tunable("lead", "Tiles by which the first step runs ahead of the collapse", {1, 2, 3});

  void layout(Layouts& layouts) const override {
    state_pre(layouts);
    state_rows(layouts, x);
    state_weights(layouts, previous_post);
    state_matrices(layouts, previous_comb);
    state_streams(layouts, new_residual);
  }

  void prepare(Plan& plan) const override {
    prepare_pre(plan, plan.values().get_or(lead, 3));
    plan.add(kPost, "mhc/post.cu", "post_fwd", plan[streams], plan[hidden], kRunThreads);
  }

  void bind(const Call& call, Launches& launches) const override {
    void *post = call[previous_post].data, *comb = call[previous_comb].data, *mixed = call[new_residual].data;
    if (bind_one_pass(call, launches, {call[x], {post, comb, mixed}})) return;
    launches.add(kPost, over_runs(call, kRunThreads), StreamsArgument(call[x]),
                 StreamsArgument(call[residual]), post, comb, mixed, call[num_tokens]);
    bind_passes(call, launches, call[new_residual]);
  }

  void reference(const Call& call) const override {
    for (std::int64_t t = 0; t < call[num_tokens]; ++t) {
      write(reference::post(read(call[x], t), read(call[residual], t), read(call[previous_post], t),
                            read(call[previous_comb], t)),
            call[new_residual], t);
    }
    reference_pre(call, call[new_residual]);
  }
};

const Registration kPreBigFuse = registration<PreBigFuse>();
const Registration kPostPreBigFuse = registration<PostPreBigFuse>();

}  // namespace

void pre_big_fuse(Runtime& runtime, Stream stream, const TensorView& residual, const Parameters& parameters,
                  const Options& options, const Mixes& mixes, const TensorView& layer_input,
                  Workspace workspace) {
  const auto& op = described<PreBigFuse>();
  op.run_call(runtime, stream,
              call_with(op,
                        {residual, parameters.fn, parameters.norm_weight, parameters.scale, parameters.base,
                         mixes.post, mixes.comb, layer_input},
                        workspace),
              options);
}

void post_pre_big_fuse(Runtime& runtime, Stream stream, const TensorView& x, const TensorView& residual,
                       const Mixes& previous_mixes, const Parameters& parameters, const Options& options,
                       const TensorView& new_residual, const Mixes& mixes, const TensorView& layer_input,
                       Workspace workspace) {
  const auto& op = described<PostPreBigFuse>();
  op.run_call(runtime, stream,
              call_with(op,
                        {residual, parameters.fn, parameters.norm_weight, parameters.scale, parameters.base,
                         mixes.post, mixes.comb, layer_input, x, previous_mixes.post, previous_mixes.comb,
                         new_residual},
                        workspace),
              options);
}

}  // namespace cukiln::mhc
