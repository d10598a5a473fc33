#include "norm/rows.hpp"

namespace cukiln::norm {
namespace {

struct RmsBackward final : Operation {
  enum Variant { kAnyAlignment, kAligned, kSum };
  struct Blocks {
    i64 threads, on_sm, ring_bytes;
  };

  Size num_tokens = count("num_tokens", "Rows").at_most(std::numeric_limits<int>::max()).usual(8001);
  Size hidden = hidden_size(*this);
  Type dtype = row_dtype(*this);
  Type addend_dtype = inferred<DType>("addend_dtype", "The dtype of weight_grad_addend")
                          .one_of({DType::bf16, DType::f16, DType::f32})
                          .optional();
  Real out_scale = out_scale_option(*this);
  Flag is_zero_centred = zero_centred_option(*this);
  Size thread_runs = thread_runs_tunable(*this);
  Size blocks_on_sm = tunable("blocks_on_sm", "Blocks on an SM, where there is a weight", {1, 2, 3});
  Size most_stages =
      tunable("stages", "The most rows on their way to such a block", {1, 2, 4}).defaults_to(2);

  Tensor grad_out =
      input("grad_out", "The gradient of the forward result", dtype, {num_tokens, hidden}).any_row_stride();
  Tensor x = input("x", "What was normalised: x, or residual_out", grad_out).any_row_stride();
  Tensor weight = input("weight", "A gain for each column", dtype, {hidden}).optional().usually_given();
  Tensor rstd = input("rstd", "From rms_fwd", DType::f32, {num_tokens}).uniform(0.8, 1.2);
  Tensor residual_grad = input("residual_out_grad", "Added to x_grad", grad_out).any_row_stride().optional();
  Tensor addend =
      input("weight_grad_addend", "Added to weight_grad, which then has its dtype", addend_dtype, {hidden})
          .optional();
  Tensor x_grad = output("x_grad", "The gradient of x", dtype, {num_tokens, hidden})
                      .may_be(grad_out)
                      .may_be(residual_grad);
  Tensor weight_grad =
      output("weight_grad", "The gradient of weight, whose last place depends on the SM budget",
             or_else(addend_dtype, dtype), {hidden})
          .when(weight.given())
          .may_be(addend);

  RmsBackward() : Operation("norm.rms_bwd", "The gradients of rms_fwd") {
    addend_dtype.derived(DType::f32, addend.given());
    cpp("(grad_out, x, weight, rstd, RmsGradientOptions options{out_scale, residual_out_grad, "
        "weight_grad_addend, zero_centred}, x_grad, weight_grad)");
    python("(grad_out, x, weight, rstd, residual_out_grad)");
    examples(
        {"num_tokens=700 hidden=2568 has_residual_out_grad=true has_weight_grad_addend=true "
         "zero_centred=true out_scale=0.3",
         "num_tokens=5 hidden=201 dtype=f32", "num_tokens=3 hidden=16384 dtype=f16 has_weight=false"});
  }

  void prepare(Plan& plan) const override {
    require(plan.has(weight) || !plan.has(addend), "weight_grad_addend needs weight");
    const i64 row_runs = runs_of_row(plan[hidden], plan[dtype]);
    const i64 threads = threads_of_row(row_runs, plan.get_or(thread_runs, plan[dtype] == DType::f32 ? 4 : 2));
    const i64 on_sm = plan.get_or(blocks_on_sm, std::clamp<i64>(512 / threads, 1, 8));
    const i64 stage_bytes =
        ring_stage_bytes((plan.has(residual_grad) ? 3 : 2) * ceil_div(row_runs, threads), threads);
    const bool has_ring = plan.has(weight) && plan[hidden] * size_of(plan[dtype]) % kRunBytes == 0;
    const i64 stages =
        has_ring ? std::min(plan[most_stages], (plan.max_shared_bytes() / on_sm - 2048) / stage_bytes) : 0;
    plan.keep(Blocks{threads, on_sm, stages * stage_bytes});
    for (const bool is_aligned : {false, true}) {
      plan.add(is_aligned ? kAligned : kAnyAlignment, "rms_bwd",
               device_type("cukiln::norm::Row", plan[dtype], plan[hidden], threads, is_aligned,
                           plan[is_zero_centred]),
               plan.has(weight), plan.has(residual_grad), is_aligned && plan.has(weight) ? on_sm : 1,
               is_aligned ? stages : 0);
    }
    if (plan.has(weight)) plan.add(kSum, "sum_weight_gradients", plan.get_or(addend_dtype, plan[dtype]));
  }

  void bind(const Call& call, Launches& launches) const override {
    const auto& blocks = launches.kept<Blocks>();
    const i64 grid =
        call.has(weight) ? std::min(call[num_tokens], blocks.on_sm * launches.sm_count()) : call[num_tokens];
    float* partials = call.has(weight) ? launches.workspace<float>(grid * call[hidden] * 4) : nullptr;
    const bool is_aligned = are_aligned(call, {grad_out, x, weight, residual_grad, x_grad});
    launches.add(is_aligned ? kAligned : kAnyAlignment,
                 {.grid = grid, .block = blocks.threads, .shared_bytes = is_aligned ? blocks.ring_bytes : 0},
                 BackwardArguments{rows_of(call[grad_out]), rows_of(call[x]), rows_of(call[residual_grad]),
                                   rows_of(call[x_grad]), call.data(weight), call.data(rstd), partials,
                                   call[num_tokens], call.narrow(out_scale)});
    if (call.has(weight))
      launches.add(kSum, column_sum_launch(call[hidden]), partials, static_cast<int>(grid),
                   call.narrow(hidden), call.data(addend), call.data(weight_grad));
  }

  void reference(const Call& call) const override {
    const host::Elements incoming(call[grad_out]), given(call[x]), gain(call[weight]),
        added(call[residual_grad]);
    std::vector<double> totals(call[hidden]);
    for (i64 token = 0; token < call[num_tokens]; ++token) {
      const double factor = call.elements(rstd).get(token);
      const auto gradient = [&](i64 column) {
        return incoming.get(token, column) * call[out_scale] *
               (gain ? gain.get(column) + (call[is_zero_centred] ? 1.0 : 0.0) : 1);
      };
      double mean = 0;
      for (i64 column = 0; column < call[hidden]; ++column) {
        mean += given.get(token, column) * factor * gradient(column) / static_cast<double>(call[hidden]);
        totals[column] += given.get(token, column) * factor * incoming.get(token, column) * call[out_scale];
      }
      for (i64 column = 0; column < call[hidden]; ++column)
        call.elements(x_grad).set((gradient(column) - given.get(token, column) * factor * mean) * factor +
                                      (added ? added.get(token, column) : 0),
                                  token, column);
    }
    for (i64 column = 0; gain && column < call[hidden]; ++column)
      call.elements(weight_grad)
          .set(totals[column] + (call.has(addend) ? call.elements(addend).get(column) : 0), column);
  }

  host::Tolerance tolerance(const Values& values, const TensorInfo& tensor) const override {
    return rounded_to(from_bits<DType>(tensor.form(values).dtype(values)));
  }
};

const Registered<RmsBackward> kRmsBackward;

}  // namespace
}  // namespace cukiln::norm
