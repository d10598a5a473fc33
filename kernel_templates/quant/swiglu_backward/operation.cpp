#include <numeric>

#include "quant/swiglu.hpp"

namespace cukiln::quant {
namespace {

/// What the two backward operations share. Either of `out` and the quantised gradient may be absent.
struct BackwardPass {
  const SwigluInput& swiglu;
  const InputScales& x_sf;
  Tensor grad_out, out, x_grad, x_grad_fp8, x_grad_sf;

  /// Calls `add(variant, device type)`.
  template <class Add>
  void list(Plan& plan, DType grad_dtype, DType out_dtype, const std::string& quantiser, Add add) const {
    const i64 columns = plan[swiglu.in.hidden];
    // A block of two warps wastes least on a row that larger ones do not divide.
    const i64 passes = columns % 1024 == 0 ? std::min<i64>(columns / 1024, 4) : ceil_div(columns, 512);
    const i64 run = std::gcd(columns, out_dtype == DType::f32 && !plan.has(x_grad_fp8) ? 4 : 8);
    Patches{Patch::of_row(columns, run, passes), Patch::of_row(columns, run, 1)}.list(
        plan, [&](Patches::Variant variant) {
          add(variant, device_type("Backward",
                                   x_sf.source_type(plan, input_type(plan[swiglu.in.dtype], 2 * columns,
                                                                     variant.is_aligned())),
                                   input_type(grad_dtype, columns, variant.is_aligned()),
                                   plan.has(out) ? output_type(out_dtype, columns) : "Unwanted<MatrixData>",
                                   output_type(out_dtype, 2 * columns), quantiser,
                                   variant.patch.type(columns), plan[swiglu.clamped]));
        });
  }

  Patches::Variant choose(const Call& call, const Launches& launches) const {
    return Patches::choose(launches, call[swiglu.in.num_tokens],
                           alignment_of(call[swiglu.in.x]) >= 16 && alignment_of(call[grad_out]) >= 16);
  }

  SwigluBackwardData<> data(const Call& call, float amax_floor) const {
    return {x_sf.source(call),
            matrix_of(call[grad_out]),
            matrix_of(call[out]),
            matrix_of(call[x_grad]),
            {matrix_of(call[x_grad_fp8]), scales_of(call[x_grad_sf]), amax_floor},
            call.narrow(swiglu.clamp_value)};
  }

  /// Writes one row of each result, and returns the gradient of its weight.
  double reference(const Call& call, i64 row, float row_weight, const reference::Quantiser& quantise) const {
    const i64 columns = call[swiglu.in.hidden];
    const auto given = x_sf.dequantised(call);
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
      if (call.has(out)) reference::set_element(call[out], row, column, terms.activation * row_weight);
      dot += static_cast<double>(incoming) * terms.activation;
    }
    const reference::Area area{row, row + 1, 0, 2 * columns};
    area.for_each(
        [&](auto, auto column) { reference::set_element(call[x_grad], row, column, gradients[column]); });
    if (call.has(x_grad_fp8))
      quantise(
          area, [&](auto, auto column) { return gradients[column]; }, call[x_grad_fp8], call[x_grad_sf]);
    return dot;
  }
};

struct SwigluBackwardBySlot final : Operation {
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

  BackwardPass pass{swiglu, x_sf, grad_out, out, x_grad, x_grad_fp8, x_grad_sf};

  SwigluBackwardBySlot()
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
    pass.list(plan, DType::bf16, DType::bf16, quantiser,
              [&](Patches::Variant variant, const std::string& type) {
                plan.add(variant.id, "swiglu_backward_and_per_token_cast", type);
              });
  }

  void bind(const Call& call, Launches& launches) const override {
    const int rows = call.narrow(in.num_tokens);
    const auto variant = pass.choose(call, launches);
    launches.add(variant.id,
                 {.grid = ceil_div(call[weight].numel(), variant.patch.threads) + rows,
                  .block = variant.patch.threads},
                 pass.data(call, 1e-4F), routing_of(call[pos_to_token_topk], call[weight], launches),
                 call.data(token_topk_to_pos), call.data(weight_grad), rows);
  }

  void generate(const Call& call, host::Random& random) const override {
    Operation::generate(call, random);
    generate_routing(call[pos_to_token_topk], call[token_topk_to_pos], call[weight], random);
  }

  void reference(const Call& call) const override {
    auto* weight_grads = static_cast<float*>(call.data(weight_grad));
    std::fill_n(weight_grads, call[weight].numel(), 0.0F);
    for (i64 row = 0; row < call[in.num_tokens]; ++row) {
      const double dot = pass.reference(call, row, routing_weight(call[pos_to_token_topk], call[weight], row),
                                        {e4m3, x_sf.block(call), call[round_sf]});
      const std::int32_t slot = call.elements(pos_to_token_topk).raw<std::int32_t>(row);
      if (slot >= 0 && slot < call[weight].numel() &&
          static_cast<std::int32_t*>(call.data(token_topk_to_pos))[slot] == row) {
        weight_grads[slot] = static_cast<float>(dot);
      }
    }
  }
};

struct SwigluBackward final : Operation {
  CastInput in{*this, {DType::bf16, DType::f16, DType::f32, DType::e4m3}, 2};
  SwigluInput swiglu{in};
  Type grad_dtype = dtypes("grad_dtype", "The dtype of grad_out", kPlain);
  Type out_dtype = option<DType>("out_dtype", "The dtype of x_grad and out; that of grad_out if absent")
                       .one_of(kPlain)
                       .optional();
  Formula result_dtype = or_else(out_dtype, grad_dtype);
  Size num_per_channels =
      integer("num_per_channels",
              "Columns that share a scale, in an e4m3 x and in x_grad_fp8, which it asks for")
          .one_of({16, 32, 64, 128})
          .optional();
  Flag do_recompute = flag("do_recompute", "Also write out");
  ResultScales scales{*this};
  AmaxFloor floor{*this};

  InputScales x_sf{in, in.num_tokens, {1, num_per_channels}, equal(in.dtype, DType::e4m3)};
  Tensor grad_out =
      input("grad_out", "The gradient of out", grad_dtype, {in.num_tokens, in.hidden}).any_row_stride();
  ExpertRows experts{in};
  Tensor x_grad = output("x_grad", "The gradient of x. Rows of padding are zero in every result",
                         result_dtype, {in.num_tokens, in.columns})
                      .aligned(16)
                      .shows(out_dtype);
  Tensor x_grad_fp8 = output("x_grad_fp8", "The same, quantised", DType::e4m3, {in.num_tokens, in.columns})
                          .aligned(16)
                          .when(is_set(num_per_channels));
  Tensor x_grad_sf =
      scales.declare({in.num_tokens, ceil_div(in.columns, or_else(num_per_channels, 128))}, "x_grad_sf")
          .when(is_set(num_per_channels));
  Tensor weight_grad =
      output("weight_grad", "The gradient of row_weights", experts.weights).when(experts.weights.given());
  Tensor out =
      in.result("out", "The weighted activation", result_dtype).when(do_recompute).shows(do_recompute);
  BackwardPass pass{swiglu, x_sf, grad_out, out, x_grad, x_grad_fp8, x_grad_sf};

  SwigluBackward()
      : Operation("quant.swiglu_backward",
                  "The gradients of swiglu_forward, optionally from e4m3 and to it") {
    in.hidden.usual(3072);
    cpp("(x, grad_out, SwigluGradientOptions options{swiglu_clamp_value, " + kExpertRows +
        ", x_sf, num_per_channels, " + kScaleFlags +
        ", sf_clamp_min}, SwigluGradients gradients{x_grad, weight_grad, out, x_grad_fp8, x_grad_sf})");
    python("(x+x_sf, grad_out)");
    const std::string psum =
        " has_psum=true token_alignment=8 has_row_weights=true routed_scaling_factor=2.5 do_recompute=true";
    examples({"num_tokens=133 hidden=2176", "num_tokens=9 hidden=21",
              "num_tokens=70 hidden=200 dtype=f32 grad_dtype=f32 swiglu_clamp_value=0.5" + psum,
              "num_tokens=150 hidden=96 dtype=e4m3 num_per_channels=32 use_tma_aligned_col_major_sf=true "
              "round_sf=true use_packed_ue8m0=true" +
                  psum});
  }

  void infer(Call& call) const override {
    swiglu.infer(call);
    x_sf.infer(call);
    experts.check(call);
  }

  void prepare(Plan& plan) const override {
    const i64 columns = plan[in.hidden], group = plan.get_or(num_per_channels, 1);
    require(plan.has(num_per_channels) || plan[in.dtype] != DType::e4m3, "an e4m3 x needs num_per_channels");
    require(columns % group == 0, "hidden is ", columns, "; expected a multiple of num_per_channels (", group,
            ")");
    scales.check(plan);
    const std::string quantiser =
        plan.has(x_grad_fp8) ? device_type("RowQuantiser", output_type(DType::e4m3, 2 * columns), group,
                                           plan[scales.flags.round], scales.storage(plan), true)
                             : "Unwanted<QuantiserData<>>";
    pass.list(plan, plan[grad_dtype], from_bits<DType>(result_dtype(plan)), quantiser,
              [&](Patches::Variant variant, const std::string& type) {
                plan.add(variant.id, "swiglu_backward", type, plan.has(experts.weights),
                         plan.has(experts.ends));
              });
  }

  void bind(const Call& call, Launches& launches) const override {
    const auto variant = pass.choose(call, launches);
    launches.add(variant.id, {.grid = call[in.num_tokens], .block = variant.patch.threads},
                 pass.data(call, floor(call, e4m3, call[scales.dtype])), experts.data(call, launches),
                 call.data(weight_grad), call.narrow(in.num_tokens));
  }

  void reference(const Call& call) const override {
    const reference::Quantiser quantise{e4m3, x_sf.block(call), call[scales.flags.round],
                                        floor(call, e4m3, call[scales.dtype])};
    for (i64 row = 0; row < call[in.num_tokens]; ++row) {
      const bool is_padding = experts.is_padding(call, row);
      const double dot =
          is_padding ? 0
                     : pass.reference(call, row, experts.weight(call, row), quantise) * call[experts.factor];
      if (call.has(weight_grad)) call.elements(weight_grad).set(dot, row);
      for (const Tensor& result : {x_grad, x_grad_fp8, x_grad_sf, out}) {
        for (i64 column = 0; is_padding && column < call[result].shape[1]; ++column)
          call.elements(result).set(0, row, column);
      }
    }
  }

  host::Tolerance tolerance(const Values& values, const TensorInfo& tensor) const override {
    if (tensor.index == weight_grad.index()) return {.rms = 1e-5};
    host::Tolerance close = swiglu_tolerance(from_bits<DType>(tensor.form(values).dtype(values)));
    // A gate's slope passes through zero.
    if (tensor.index == x_grad.index()) close.absolute = 1e-5;
    return close;
  }
};

const Registered<SwigluBackwardBySlot> kSwigluBackwardBySlot;
const Registered<SwigluBackward> kSwigluBackward;

}  // namespace
}  // namespace cukiln::quant
