#include "mhc/reference.hpp"
#include "mhc/streams_operation.hpp"

namespace cukiln::mhc {
namespace {

using namespace detail;
using reference::Numbers;
using reference::read;
using reference::write;

/// The head's mix is the split into mixes with read weights only.
enum class Place { sublayer, head };

template <Place kPlace>
class MixOperation : public TokenOperation {
 public:
  static constexpr bool kHead = kPlace == Place::head;

  TensorField x = input(
      "x", kHead ? "Logits, (num_tokens, mhc_mult)" : "Logits, (num_tokens, mhc_mult * (mhc_mult + 2))");
  TensorField scale =
      input("scale", kHead ? "The logits' factor, (1)" : "A factor for each of the three mixes");
  TensorField base = input("base", "An offset for each channel");

  void infer(Call& call) const override {
    const std::int64_t width = call.ranked(x, 2).shape[1];
    call.set(num_tokens, call[x].shape[0]);
    require(kHead || width == 8 || width == 24 || width == 80, "x has ", width,
            " columns; expected 8, 24 or 80, for 2, 4 or 8 streams");
    call.set(streams, kHead ? width : std::lround(std::sqrt(width + 1)) - 1);
  }

  host::Tolerance tolerance(const Values& /*values*/, const TensorInfo& /*tensor*/) const override {
    return {.relative = 1e-5, .absolute = 1e-5};
  }

  std::vector<std::string> examples() const override {
    const std::string multiplier = kHead ? "" : " post_mult_value=2";
    return {"num_tokens=77" + multiplier, "num_tokens=9000 mhc_mult=2", "num_tokens=40 mhc_mult=8"};
  }

  void set_multiplier(Call& call, double value) const {
    if (multiplier_) call.set(*multiplier_, value);
  }

 protected:
  using TokenOperation::TokenOperation;

  static std::int64_t channels_of(std::int64_t count) { return kHead ? count : count * (count + 2); }

  /// A tensor for each of the mixes.
  template <class Declare>
  static std::vector<TensorField> mix_tensors(Declare declare, std::array<const char*, 4> names) {
    if (kHead) return {declare(names[0], "By read weight, (num_tokens, mhc_mult)")};
    return {declare(names[1], "By read weight, (num_tokens, mhc_mult)"), declare(names[2], "By write weight"),
            declare(names[3], "By logit of the mixing matrix, (num_tokens, mhc_mult, mhc_mult)")};
  }

  void state_common(Layouts& layouts, const std::vector<TensorField>& mixes) const {
    layouts.set(x, DType::f32, {layouts.extent(num_tokens), channels_of(layouts[streams])}).any_row_stride();
    state_parameters(layouts, scale, base);
    for (std::size_t i = 0; i < mixes.size(); ++i) {
      (i < 2 ? state_weights(layouts, mixes[i]) : state_matrices(layouts, mixes[i])).aligned(4);
    }
  }
  void state_parameters(Layouts& layouts, const TensorField& factors, const TensorField& offsets) const {
    layouts.set(factors, DType::f32, {kHead ? 1 : 3});
    layouts.set(offsets, DType::f32, {channels_of(layouts[streams])});
  }

  static std::array<void*, 3> addresses_of(const Call& call, const std::vector<TensorField>& mixes) {
    std::array<void*, 3> addresses{};
    for (std::size_t i = 0; i < mixes.size(); ++i) addresses[i] = call[mixes[i]].data;
    return addresses;
  }

  double multiplier_of(const Call& call) const { return multiplier_ ? call[*multiplier_] : 1; }

 private:
  std::optional<Field<double>> multiplier_ = kHead ? std::nullopt : std::optional(post_mult_option());
};

template <Place kPlace>
class MixForward final : public MixOperation<kPlace> {
 public:
  using Base = MixOperation<kPlace>;
  using Base::kHead, Base::x, Base::scale, Base::base, Base::num_tokens, Base::streams;

  MixForward()
      : Base(kHead ? "mhc.head_compute_mix_fwd" : "mhc.pre_split_mixes_fwd",
             kHead ? "Turns logits into the weights of the final collapse"
                   : "Turns logits into a sublayer's mixes") {}

  std::vector<TensorField> mixes =
      Base::mix_tensors([this](const char* name, const char* doc) { return this->output(name, doc); },
                        {"out", "pre_mix", "post_mix", "comb_logits"});
  Field<double> pre_eps = this->pre_eps_option();

  void layout(Layouts& layouts) const override { this->state_common(layouts, mixes); }

  void prepare(Plan& plan) const override {
    plan.add(0, "mhc/split_mixes.cu", "split_mixes_fwd", plan[streams], Base::channels_of(plan[streams]),
             kThreads);
  }

  void bind(const Call& call, Launches& launches) const override {
    launches.add(0, {.grid = ceil_div(call[x].numel(), kThreads), .block = kThreads}, call[x].data,
                 call[x].strides[0],
                 MixParametersArgument(call[scale], call[base], call[pre_eps], this->multiplier_of(call)),
                 Base::addresses_of(call, mixes), call[num_tokens]);
  }

  void reference(const Call& call) const override {
    for (std::int64_t t = 0; t < call[num_tokens]; ++t) {
      const reference::Split split =
          reference::split(read(call[x], t), call[streams], {.scale = call[scale], .base = call[base]},
                           {.pre_eps = call[pre_eps], .post_mult_value = this->multiplier_of(call)});
      const std::array parts{&split.pre, &split.post, &split.comb};
      for (std::size_t i = 0; i < mixes.size(); ++i) write(*parts[i], call[mixes[i]], t);
    }
  }

 private:
  static constexpr std::int64_t kThreads = kHead ? 128 : 256;
};

template <Place kPlace>
class MixBackward final : public MixOperation<kPlace> {
 public:
  using Base = MixOperation<kPlace>;
  using Base::kHead, Base::x, Base::scale, Base::base, Base::num_tokens, Base::streams;

  MixBackward()
      : Base(kHead ? "mhc.head_compute_mix_bwd" : "mhc.pre_split_mixes_bwd",
             kHead ? "The gradients of head_compute_mix_fwd" : "The gradients of pre_split_mixes_fwd") {}

  std::vector<TensorField> grads =
      Base::mix_tensors([this](const char* name, const char* doc) { return this->input(name, doc); },
                        {"grad_out", "grad_pre_mix", "grad_post_mix", "grad_comb_logits"});
  TensorField grad_x = this->output("grad_x", "The gradient of x");
  TensorField grad_scale = this->output("grad_scale", "The gradient of scale");
  TensorField grad_base = this->output("grad_base", "The gradient of base");

  void layout(Layouts& layouts) const override {
    this->state_common(layouts, grads);
    layouts.set(grad_x, DType::f32, {layouts.extent(num_tokens), Base::channels_of(layouts[streams])});
    this->state_parameters(layouts, grad_scale, grad_base);
  }

  void prepare(Plan& plan) const override {
    const std::int64_t channels = Base::channels_of(plan[streams]);
    plan.add(kTokens, "mhc/split_mixes.cu", "split_mixes_bwd", plan[streams], channels, rows_of(channels));
    plan.add(kSums, "mhc/split_mixes.cu", "sum_parameter_gradients", plan[streams], channels,
             sum_threads(channels));
  }

  void bind(const Call& call, Launches& launches) const override {
    const std::int64_t channels = Base::channels_of(call[streams]), rows = rows_of(channels);
    const std::int64_t blocks = std::min(ceil_div(call[num_tokens], 4 * rows), std::int64_t{128});
    void* partials = launches.workspace(2 * channels * blocks * 8);
    launches.add(kTokens, {.grid = blocks, .block = channels * rows}, Base::addresses_of(call, grads),
                 call[x].data, call[x].strides[0],
                 MixParametersArgument(call[scale], call[base], 0, this->multiplier_of(call)),
                 call[grad_x].data, partials, call[num_tokens]);
    launches.add(kSums, {.block = sum_threads(channels), .pdl = true}, partials, static_cast<int>(blocks),
                 call[grad_scale].data, call[grad_base].data);
  }

  void reference(const Call& call) const override {
    const Numbers factors = read(call[scale]), offsets = read(call[base]);
    Numbers dfactors(factors.size()), doffsets(offsets.size());
    for (std::int64_t t = 0; t < call[num_tokens]; ++t) {
      const Numbers logits = read(call[x], t);
      Numbers grad;
      for (const TensorField& part : grads) std::ranges::copy(read(call[part], t), std::back_inserter(grad));
      for (std::size_t n = 0; n < grad.size(); ++n) {
        const std::size_t group = reference::group_of(n, call[streams]);
        const double gate = sigmoid_of(logits[n] * factors[group] + offsets[n]);
        if (group < 2) grad[n] *= gate * (1 - gate) * (group == 1 ? this->multiplier_of(call) : 1);
        doffsets[n] += grad[n];
        dfactors[group] += grad[n] * logits[n];
        grad[n] *= factors[group];
      }
      write(grad, call[grad_x], t);
    }
    write(dfactors, call[grad_scale]);
    write(doffsets, call[grad_base]);
  }

 private:
  enum Variant { kTokens, kSums };

  static std::int64_t rows_of(std::int64_t channels) { return channels <= 8 ? 32 : 384 / channels; }
  static std::int64_t sum_threads(std::int64_t channels) {
    return std::min(32 * channels, std::int64_t{1024});
  }
};

const Registration kSplitMixesForward = registration<MixForward<Place::sublayer>>();
const Registration kSplitMixesBackward = registration<MixBackward<Place::sublayer>>();
const Registration kHeadMixForward = registration<MixForward<Place::head>>();
const Registration kHeadMixBackward = registration<MixBackward<Place::head>>();

}  // namespace

void pre_split_mixes_fwd(Runtime& runtime, Stream stream, const TensorView& x, const Parameters& parameters,
                         const Options& options, const Mixes& out) {
  const auto& op = described<MixForward<Place::sublayer>>();
  Call call = call_with(op, {x, parameters.scale, parameters.base, out.pre, out.post, out.comb});
  call.set(op.pre_eps, options.pre_eps);
  op.set_multiplier(call, options.post_mult_value);
  run(runtime, stream, call);
}

void pre_split_mixes_bwd(Runtime& runtime, Stream stream, const Mixes& grad_out, const TensorView& x,
                         const Parameters& parameters, const Options& options, const TensorView& grad_x,
                         const Parameters& gradients, Workspace workspace) {
  const auto& op = described<MixBackward<Place::sublayer>>();
  Call call = call_with(op,
                        {x, parameters.scale, parameters.base, grad_out.pre, grad_out.post, grad_out.comb,
                         grad_x, gradients.scale, gradients.base},
                        workspace);
  op.set_multiplier(call, options.post_mult_value);
  run(runtime, stream, call);
}

void head_compute_mix_fwd(Runtime& runtime, Stream stream, const TensorView& x, const Parameters& parameters,
                          const Options& options, const TensorView& out) {
  const auto& op = described<MixForward<Place::head>>();
  Call call = call_with(op, {x, parameters.scale, parameters.base, out});
  call.set(op.pre_eps, options.pre_eps);
  run(runtime, stream, call);
}

void head_compute_mix_bwd(Runtime& runtime, Stream stream, const TensorView& grad_out, const TensorView& x,
                          const Parameters& parameters, const TensorView& grad_x, const Parameters& gradients,
                          Workspace workspace) {
  Call call = call_with(
      described<MixBackward<Place::head>>(),
      {x, parameters.scale, parameters.base, grad_out, grad_x, gradients.scale, gradients.base}, workspace);
  run(runtime, stream, call);
}

}  // namespace cukiln::mhc
