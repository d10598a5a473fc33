#include "quant/swiglu.hpp"

namespace cukiln::quant {
namespace {

struct SwigluBackward final : Operation {
  CastInput in{*this, {DType::e4m3}, 2};
  SwigluInput swiglu{in};
  Size num_routed_tokens =
      count("num_routed_tokens", "Rows of weight").optional().derived(in.num_tokens / 6 + 1);
  Size num_topk = count("num_topk", "Columns of weight").usual(6);
  Size num_per_channels =
      integer("num_per_channels", "Columns that share a scale").one_of({16, 32, 64, 128}).usual(128);
  Flag round_sf = round_flag(*this);

  InputScales x_sf{in, in.num_tokens, {1, num_per_channels}};
  Tensor grad_out =
      input("grad_out", "The gradient of out", DType::bf16, {in.num_tokens, in.hidden}).any_row_stride();
  Tensor weight = input("weight", "Routing weights", DType::f32, {num_routed_tokens, num_topk});
  Tensor pos_to_token_topk =
      input("pos_to_token_topk", "Each row's flat index into weight, or -1", DType::i32, {in.num_tokens});
  Tensor token_topk_to_pos =
      input("token_topk_to_pos", "Each weight's row, or -1", DType::i32, {num_routed_tokens, num_topk});
  Tensor out = in.result("out", "The weighted activation", DType::bf16);
  Tensor x_grad_fp8 =
      output("x_grad_fp8", "The gradient of x, quantised", DType::e4m3, {in.num_tokens, in.columns})
          .aligned(16)
          .within(swiglu_tolerance(DType::e4m3));
  Tensor x_grad_sf =
      output("x_grad_sf", "Its scales", DType::f32, {in.num_tokens, ceil_div(in.columns, num_per_channels)})
          .any_row_stride()
          .within(swiglu_tolerance(DType::f32));
  Tensor x_grad = output("x_grad", "The gradient of x", DType::bf16, {in.num_tokens, in.columns}).aligned(16);
  Tensor weight_grad = output("weight_grad", "The gradient of weight", weight).within({.rms = 1e-5});

  SwigluBackward()
      : Operation("quant.swiglu_backward_and_per_token_cast",
                  "Recomputes a weighted SwiGLU from e4m3, and gives its gradients, also quantised") {
    couple_rows();
    in.hidden.usual(3072);
    within(swiglu_tolerance(DType::bf16));
    const std::string inputs = "grad_out, weight, pos_to_token_topk, token_topk_to_pos",
                      options = "num_per_channels, round_sf, swiglu_clamp_value";
    cpp("(SwigluBackwardInputs inputs{x, x_sf, " + inputs + "}, SwigluBackwardOptions options{" + options +
        "}, SwigluBackwardOutputs outputs{out, x_grad_fp8, x_grad_sf, x_grad, weight_grad})");
    python("(x+x_sf, " + inputs + ", " + options +
           ") -> out, (x_grad_fp8, x_grad_sf), x_grad, weight_grad; x = _calls.as_matrix(x); grad_out = "
           "_calls.as_gradient_of(x, grad_out)");
    examples({"num_tokens=133 hidden=2176",
              "num_tokens=9 hidden=96 num_per_channels=32 round_sf=true swiglu_clamp_value=0.5 "
              "num_routed_tokens=200"});
  }

  void infer(Call& call) const override {
    swiglu.infer(call);
    x_sf.infer(call);
  }

  void prepare(Plan& plan) const override {
    const i64 columns = plan[in.hidden];
    require(columns % plan[num_per_channels] == 0, "hidden is ", columns,
            "; expected a multiple of num_per_channels (", plan[num_per_channels], ")");
    const std::string quantiser =
        device_type("RowQuantiser", output_type(DType::e4m3, 2 * columns), plan[num_per_channels],
                    plan[round_sf], "ScaleStorage::f32", true);
    // A block of two warps wastes least on a row that larger ones do not divide.
    const i64 passes = columns % 1024 == 0 ? std::min<i64>(columns / 1024, 4) : ceil_div(columns, 512);
    Patches{Patch::of_row(columns, 8, passes), Patch::of_row(columns, 8, 1)}.list(
        plan, [&](Patches::Variant variant) {
          plan.add(variant.id, "swiglu_backward_and_per_token_cast",
                   x_sf.source_type(plan, input_type(DType::e4m3, 2 * columns, variant.is_aligned())),
                   input_type(DType::bf16, columns, variant.is_aligned()), quantiser,
                   variant.patch.type(columns), plan[swiglu.clamped]);
        });
  }

  void bind(const Call& call, Launches& launches) const override {
    const int rows = call.narrow(in.num_tokens);
    const auto variant =
        Patches::choose(launches, rows, alignment_of(call[in.x]) >= 16 && alignment_of(call[grad_out]) >= 16);
    const i64 threads = variant.patch.threads;
    launches.add(
        variant.id, {.grid = ceil_div(call[weight].numel(), threads) + rows, .block = threads},
        x_sf.source(call), matrix_of(call[grad_out]),
        routing_of(call[pos_to_token_topk], call[weight], launches), call.data(token_topk_to_pos),
        call.narrow(swiglu.clamp_value), matrix_of(call[out]), matrix_of(call[x_grad]),
        QuantiserData<>{matrix_of(call[x_grad_fp8]), scales_of(call[x_grad_sf]), amax_floor_of(e4m3)},
        call.data(weight_grad), rows);
  }

  void generate(const Call& call, host::Random& random) const override {
    Operation::generate(call, random);
    generate_routing(call[pos_to_token_topk], call[token_topk_to_pos], call[weight], random);
  }

  void reference(const Call& call) const override {
    auto* weight_grads = static_cast<float*>(call.data(weight_grad));
    std::fill_n(weight_grads, call[weight].numel(), 0.0F);
    for (i64 row = 0; row < call[in.num_tokens]; ++row) {
      const double dot = reference_row(call, row);
      const std::int32_t slot = call.elements(pos_to_token_topk).raw<std::int32_t>(row);
      if (slot >= 0 && slot < call[weight].numel() &&
          static_cast<std::int32_t*>(call.data(token_topk_to_pos))[slot] == row) {
        weight_grads[slot] = static_cast<float>(dot);
      }
    }
  }

  /// Writes one row of each result, and returns the gradient of its weight.
  double reference_row(const Call& call, i64 row) const {
    const i64 columns = call[in.hidden];
    const auto given = x_sf.dequantised(call);
    const float row_weight = routing_weight(call[pos_to_token_topk], call[weight], row);
    const float bound = swiglu.limit(call).value_or(INFINITY);
    std::vector<float> gradients(2 * columns);
    double dot = 0;
    for (i64 column = 0; column < columns; ++column) {
      const float gate = given(row, column);
      const float linear = given(row, columns + column);
      const SwigluTerms terms(gate, linear, swiglu.limit(call));
      const float incoming = call.elements(grad_out).get(row, column);
      const float sigmoid = 1 / terms.denominator;
      const float z = incoming * row_weight * sigmoid;
      gradients[column] = gate > bound ? 0 : z * terms.linear * std::fma(terms.gate, 1 - sigmoid, 1.0F);
      gradients[columns + column] = std::fabs(linear) > bound ? 0 : z * terms.gate;
      reference::set_element(call[out], row, column, terms.activation * row_weight);
      dot += static_cast<double>(incoming) * terms.activation;
    }
    const reference::Area area{row, row + 1, 0, 2 * columns};
    const auto gradient = [&](auto, auto column) { return gradients[column]; };
    area.for_each(
        [&](auto, auto column) { reference::set_element(call[x_grad], row, column, gradients[column]); });
    reference::Quantiser{e4m3, x_sf.block(call), call[round_sf]}(area, gradient, call[x_grad_fp8],
                                                                 call[x_grad_sf]);
    return dot;
  }
};

const Registered<SwigluBackward> kSwigluBackward;

}  // namespace
}  // namespace cukiln::quant
