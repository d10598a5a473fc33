#include "conv/convolution.hpp"

namespace cukiln::conv {
namespace {

struct CausalBackward final : Operation {
  enum Variant { kAnyLayout, kRuns, kSum };

  Inputs in{*this};
  Size longest_strip = tunable("longest_strip", "About the most tokens that a warp walks", {36, 72, 144, 288})
                           .defaults_to(144);
  Size block_warps = tunable("block_warps", "Strips in a block", {4, 8}).defaults_to(4);
  Size stages = tunable("stages", "Steps of four tokens on their way to a warp", {2, 3, 4}).defaults_to(2);

  Tensor grad_out = input("grad_out", "The gradient of the forward result", in.x);
  Tensor initial_state =
      input("initial_state", "As in the forward pass", in.state_dtype, in.states(in.num_sequences))
          .any_strides()
          .optional();
  Tensor final_grad = input("final_state_grad", "The gradient of final_state", initial_state).optional();
  Tensor x_grad = output("x_grad", "The gradient of x", in.x).any_strides();
  Tensor weight_grad = output("weight_grad", "The gradient of weight", in.weight);
  Tensor bias_grad = output("bias_grad", "The gradient of bias", in.bias).when(in.bias.given());
  Tensor initial_grad = output("initial_state_grad", "The gradient of initial_state", initial_state)
                            .any_strides()
                            .when(initial_state.given());

  CausalBackward() : Operation("conv.causal_bwd", "The gradients of causal_fwd") {
    couple_rows();
    cpp("(grad_out, x, weight, bias, BackwardOptions options{activation, cu_seqlens, initial_state, "
        "final_state_grad}, "
        "x_grad, weight_grad, bias_grad, initial_state_grad)");
    python("(grad_out, x, weight, bias, activation); state_columns = None");
    examples(
        {"num_tokens=600 channels=136 has_bias=true has_cu_seqlens=true num_sequences=61 "
         "has_initial_state=true "
         "has_final_state_grad=true state_columns=4 weight_dtype=f32",
         "num_tokens=2 batch=3 channels=36 width=3 dtype=f32 weight_dtype=f32 activation=none "
         "has_initial_state=true has_final_state_grad=true state_columns=7",
         "num_tokens=170 batch=2 channels=37 width=2 dtype=f16 weight_dtype=f16"});
  }

  void infer(Call& call) const override { in.infer(call, {final_grad, initial_state}); }

  void prepare(Plan& plan) const override {
    in.check(plan);
    const i64 run = in.run_channels(plan);
    plan.keep(run);
    plan.add(kAnyLayout, "causal_bwd", in.run_type(plan, 1), plan[block_warps], 0);
    if (run > 1) plan.add(kRuns, "causal_bwd", in.run_type(plan, run), plan[block_warps], plan[stages]);
    plan.add(kSum, "sum_filter_gradients", plan[in.weight_dtype], plan[in.width]);
  }

  /// A warp lives long, so a last wave that is partly empty costs much: strips and edges together fill whole
  /// waves. Those are an H100's or H200's on every card, so that the shapes alone fix the order of the sums.
  i64 strip_tokens(const Call& call, const Launches& launches) const {
    constexpr i64 kWaveWarps = i64{132} * kBackwardWarpsOnSm, kLeastTokens = 16;
    const i64 across = ceil_div(call[in.channels], kWarp * launches.kept<i64>()),
              warps = launches.plan()[block_warps];
    const i64 strips = call[in.batch] * ceil_div(call[in.num_tokens], launches.plan()[longest_strip]);
    const i64 along = ceil_div(strips * across, kWaveWarps) * kWaveWarps / (across * warps) * warps;
    const i64 for_body = 2 * call[in.num_sequences] < along ? along - call[in.num_sequences] : along;
    const i64 row_strips = std::max<i64>(for_body / std::max<i64>(call[in.batch], 1), 1),
              history = call[in.width] - 1;
    return std::max(round_up(ceil_div(call[in.num_tokens], row_strips) + history, kStepTokens),
                    kLeastTokens) -
           history;
  }

  void bind(const Call& call, Launches& launches) const override {
    const bool has_runs = in.allows_runs(call, launches.kept<i64>(), {in.x, grad_out, x_grad});
    const i64 run = has_runs ? launches.kept<i64>() : 1, warps = launches.plan()[block_warps];
    const i64 strip = strip_tokens(call, launches), row_strips = ceil_div(call[in.num_tokens], strip);
    const i64 rows = ceil_div(call[in.num_sequences] + call[in.batch] * row_strips, warps);
    const i64 blocks = rows * ceil_div(call[in.channels], kWarp * run),
              sums = call[in.width] + (call.has(in.bias) ? 1 : 0);
    require(blocks * warps < i64{1} << 31, "x is too large for one launch");
    auto* const partials = launches.workspace<float>(rows * sums * call[in.channels] * 4);
    const i64 warp_bytes =
        backward_warp_bytes(run, size_of(call[in.dtype]), has_runs ? launches.plan()[stages] : 0);
    launches.add(has_runs ? kRuns : kAnyLayout,
                 {.grid = blocks, .block = warps * kWarp, .shared_bytes = warps * warp_bytes},
                 in.convolution_of(call, launches),
                 BackwardArguments{tokens_of(call[grad_out]), tokens_of(call[x_grad]),
                                   filter_states_of(call[initial_state]), filter_states_of(call[final_grad]),
                                   filter_states_of(call[initial_grad]), partials,
                                   static_cast<int>(row_strips), static_cast<int>(strip)});
    launches.add(kSum,
                 {.grid = {ceil_div(call[in.channels], kThreads), sums}, .block = kThreads, .pdl = true},
                 partials, static_cast<int>(rows), call.narrow(in.channels), call.data(weight_grad),
                 call.data(bias_grad));
  }

  /// Writes one channel's gradients of a sequence's inputs, and adds to those of its taps and then its bias.
  void differentiate(const Call& call, i64 sequence, i64 channel, std::vector<double>& totals) const {
    const HostFilter filter = in.filter_of(call);
    const TokenRange range = in.range_of(call, sequence);
    const i64 columns = call[in.state_columns], width = call[in.width];
    const std::vector<double> inputs =
        filter.inputs(range, channel, call[initial_state], sequence, 0, columns);
    std::vector<double> gradients(inputs.size());
    for (i64 position = 0; position < range.length(); ++position) {
      const i64 seen = columns + position + 1;
      double slope = call.elements(grad_out).get(range.batch, range.begin + position, channel);
      if (filter.has_silu)
        slope *= slope_of(Activation::silu, filter.sum(channel, std::span(inputs).first(seen)));
      for (i64 tap = 0; tap < width; ++tap) {
        gradients[seen - width + tap] += slope * call.elements(in.weight).get(channel, tap);
        totals[tap] += slope * inputs[seen - width + tap];
      }
      totals[width] += slope;
    }
    for (i64 column = 0; call.has(final_grad) && column < columns; ++column)
      gradients[range.length() + column] += call.elements(final_grad).get(sequence, channel, column);
    for (i64 column = 0; call.has(initial_state) && column < columns; ++column)
      call.elements(initial_grad).set(gradients[column], sequence, channel, column);
    for (i64 position = 0; position < range.length(); ++position)
      call.elements(x_grad).set(gradients[columns + position], range.batch, range.begin + position, channel);
  }

  void reference(const Call& call) const override {
    clear(call[x_grad]);
    for (i64 channel = 0; channel < call[in.channels]; ++channel) {
      std::vector<double> totals(call[in.width] + 1);
      for (i64 sequence = 0; sequence < call[in.num_sequences]; ++sequence)
        differentiate(call, sequence, channel, totals);
      for (i64 tap = 0; tap < call[in.width]; ++tap)
        call.elements(weight_grad).set(totals[tap], channel, tap);
      if (call.has(in.bias)) call.elements(bias_grad).set(totals.back(), channel);
    }
  }

  void derive(Values& values) const override { in.derive(values); }
  void generate(const Call& call, host::Random& random) const override {
    Operation::generate(call, random);
    in.generate(call, random);
  }
  host::Tolerance tolerance(const Values& values, const TensorInfo& tensor) const override {
    return in.tolerance(values, tensor);
  }
};

const Registered<CausalBackward> kCausalBackward;

}  // namespace
}  // namespace cukiln::conv
