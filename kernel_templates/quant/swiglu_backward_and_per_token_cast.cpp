#include <algorithm>
#include <cmath>

#include "quant/reference.hpp"
#include "quant/swiglu.hpp"

namespace cukiln::quant {
namespace {

class SwigluBackward final : public WithSwiglu<CastOperation> {
 public:
  SwigluBackward()
      : WithSwiglu("quant.swiglu_backward_and_per_token_cast",
                   "Recomputes a weighted SwiGLU from e4m3, and gives its gradients, also quantised",
                   {DType::e4m3}) {
    couple_rows();
    hidden.usual(3072);
  }

  InputScales x_sf = input_scales();
  TensorField grad_out = input("grad_out", "The gradient of out");
  TensorField weight = input("weight", "Routing weights");
  TensorField pos_to_token_topk = input("pos_to_token_topk", "Each row's flat index into weight, or -1");
  TensorField token_topk_to_pos = input("token_topk_to_pos", "Each weight's row, or -1");
  TensorField out = output("out", "The weighted activation");
  TensorField x_grad_fp8 = output("x_grad_fp8", "The gradient of x, quantised");
  TensorField x_grad_sf = output("x_grad_sf", "Its scales");
  TensorField x_grad = output("x_grad", "The gradient of x");
  TensorField weight_grad = output("weight_grad", "The gradient of weight");

  Field<std::int64_t> num_routed_tokens = count("num_routed_tokens", "Rows of weight").optional();
  Field<std::int64_t> num_topk = count("num_topk", "Columns of weight").usual(6);
  Field<std::int64_t> num_per_channels =
      option<std::int64_t>("num_per_channels", "Columns that share a scale")
          .one_of({16, 32, 64, 128})
          .usual(128);
  Field<bool> round_sf = round_option();

  void infer(Call& call) const override {
    WithSwiglu::infer(call);
    x_sf.infer(call);
    call.set(num_routed_tokens, call.ranked(weight, 2).shape[0]);
    call.set(num_topk, call[weight].shape[1]);
  }

  void derive(Values& values) const override {
    WithSwiglu::derive(values);
    values.set(num_routed_tokens, values.get_or(num_routed_tokens, values[num_tokens] / 6 + 1));
  }

  void layout(Layouts& layouts) const override {
    const Extent rows = layouts.extent(num_tokens);
    const std::int64_t width = 2 * layouts[hidden];
    const auto slots = {layouts.extent(num_routed_tokens), layouts.extent(num_topk)};
    state_x(layouts, rows, width);
    x_sf.state(layouts, rows, width, block(layouts.values));
    layouts.set(grad_out, DType::bf16, {rows, layouts[hidden]}).any_row_stride();
    layouts.set(weight, DType::f32, slots);
    layouts.set(pos_to_token_topk, DType::i32, {rows});
    layouts.set(token_topk_to_pos, DType::i32, slots);
    state_result(layouts, out, DType::bf16);
    layouts.set(x_grad_fp8, DType::e4m3, {rows, width}).aligned(16);
    set_scales(layouts, x_grad_sf, ScaleLayout::row, rows, width, block(layouts.values));
    layouts.set(x_grad, DType::bf16, {rows, width}).aligned(16);
    layouts.set(weight_grad, DType::f32, slots);
  }

  void prepare(Plan& plan) const override {
    const std::int64_t columns = plan[hidden];
    require(columns % plan[num_per_channels] == 0, "hidden is ", columns,
            "; expected a multiple of num_per_channels (", plan[num_per_channels], ")");
    const std::string quantiser = device_type("RowQuantiser", output_type(DType::e4m3, 2 * columns),
                                              plan[num_per_channels], plan[round_sf], false, true);
    // A block of two warps wastes least on a row that larger ones do not divide.
    const std::int64_t passes =
        columns % 1024 == 0 ? std::min<std::int64_t>(columns / 1024, 4) : ceil_div(columns, 512);
    const Patches patches{Patch::of_row(columns, 8, passes), Patch::of_row(columns, 8, 1)};
    patches.list(plan, [&](Patches::Variant variant) {
      const std::string elements = input_type(DType::e4m3, 2 * columns, variant.is_aligned());
      plan.add(variant.id, "quant/swiglu_backward_and_per_token_cast.cu",
               "swiglu_backward_and_per_token_cast",
               x_sf.source_type(plan.values(), elements, block(plan.values())),
               input_type(DType::bf16, columns, variant.is_aligned()), quantiser, variant.patch.type(columns),
               plan[clamped]);
    });
  }

  void bind(const Call& call, Launches& launches) const override {
    const std::int64_t rows = call[num_tokens];
    const auto variant =
        Patches::choose(launches, rows, alignment_of(call[x]) >= 16 && alignment_of(call[grad_out]) >= 16);
    const std::int64_t threads = variant.patch.threads;
    launches.add(variant.id, {.grid = ceil_div(call[weight].numel(), threads) + rows, .block = threads},
                 SourceArgument(call[x], call[x_sf.tensor]), MatrixArgument(call[grad_out]),
                 RoutingArgument(call[pos_to_token_topk], call[weight], launches),
                 call[token_topk_to_pos].data, limit(call).value_or(0), MatrixArgument(call[out]),
                 MatrixArgument(call[x_grad]),
                 QuantiserArgument(call[x_grad_fp8], call[x_grad_sf], amax_floor_of(e4m3)),
                 call[weight_grad].data, row_count(rows));
  }

  void generate(const Call& call, host::Random& random) const override {
    CastOperation::generate(call, random);
    generate_routing(call[pos_to_token_topk], call[token_topk_to_pos], call[weight], random);
  }

  void reference(const Call& call) const override {
    auto* weight_grads = static_cast<float*>(call[weight_grad].data);
    std::fill_n(weight_grads, call[weight].numel(), 0.0F);
    for (std::int64_t row = 0; row < call[num_tokens]; ++row) {
      const double dot = reference_row(call, row);
      const std::int32_t slot = host::Elements(call[pos_to_token_topk]).raw<std::int32_t>(row);
      if (slot >= 0 && slot < call[weight].numel() &&
          static_cast<std::int32_t*>(call[token_topk_to_pos].data)[slot] == row) {
        weight_grads[slot] = static_cast<float>(dot);
      }
    }
  }

  host::Tolerance tolerance(const Values& /*values*/, const detail::TensorInfo& tensor) const override {
    if (tensor.index == weight_grad.index()) return {.rms = 1e-5};
    if (tensor.index == x_grad_sf.index()) return swiglu_tolerance(DType::f32);
    return swiglu_tolerance(tensor.index == x_grad_fp8.index() ? DType::e4m3 : DType::bf16);
  }

  std::vector<std::string> examples() const override {
    return {
        "num_tokens=133 hidden=2176",
        "num_tokens=9 hidden=96 num_per_channels=32 round_sf=true swiglu_clamp_value=0.5 "
        "num_routed_tokens=200",
    };
  }

 private:
  BlockSize block(const Values& values) const { return block_of(1, values[num_per_channels]); }

  /// Writes one row of each result, and returns the gradient of its weight.
  double reference_row(const Call& call, std::int64_t row) const {
    const std::int64_t columns = call[hidden];
    const auto given = reference::dequantised(call[x], call[x_sf.tensor], block(call.values));
    const float row_weight = routing_weight(call[pos_to_token_topk], call[weight], row);
    const float bound = limit(call).value_or(INFINITY);
    std::vector<float> gradients(2 * columns);
    double dot = 0;
    for (std::int64_t column = 0; column < columns; ++column) {
      const float gate = given(row, column);
      const float linear = given(row, columns + column);
      const SwigluTerms terms(gate, linear, limit(call));
      const float incoming = host::Elements(call[grad_out]).get(row, column);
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
    reference::Quantiser{e4m3, block(call.values), call[round_sf]}(area, gradient, call[x_grad_fp8],
                                                                   call[x_grad_sf]);
    return dot;
  }
};

const Registration kSwigluBackward = registration<SwigluBackward>();

}  // namespace

void swiglu_backward_and_per_token_cast(Runtime& runtime, Stream stream, const SwigluBackwardInputs& inputs,
                                        const SwigluBackwardOptions& options,
                                        const SwigluBackwardOutputs& outputs) {
  const auto& op = described<SwigluBackward>();
  Call call(op);
  call.set(op.x, inputs.x);
  call.set(op.x_sf.tensor, inputs.x_sf);
  call.set(op.grad_out, inputs.grad_out);
  call.set(op.weight, inputs.weight);
  call.set(op.pos_to_token_topk, inputs.pos_to_token_topk);
  call.set(op.token_topk_to_pos, inputs.token_topk_to_pos);
  call.set(op.num_per_channels, options.num_per_channels);
  call.set(op.round_sf, options.round_sf);
  call.values.set_if(op.clamp_value, options.swiglu_clamp_value);
  call.set(op.out, outputs.out);
  call.set(op.x_grad_fp8, outputs.x_grad_fp8);
  call.set(op.x_grad_sf, outputs.x_grad_sf);
  call.set(op.x_grad, outputs.x_grad);
  call.set(op.weight_grad, outputs.weight_grad);
  detail::run(runtime, stream, call);
}

}  // namespace cukiln::quant
