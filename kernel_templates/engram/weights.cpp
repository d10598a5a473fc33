#include <cukiln/ops/engram.hpp>

#include "mhc/streams_operation.hpp"

namespace cukiln::engram {
namespace {

using namespace detail;

class GainsOperation : public Operation {
 public:
  Field<std::int64_t> streams = size("hc_mult", "Residual streams").at_most(64).usual(4);
  Field<std::int64_t> hidden =
      size("hidden", "Columns of a stream").multiple_of(kStreamRun).at_most(kLargestHidden).usual(4096);

 protected:
  using Operation::Operation;

  void infer_sizes(Call& call, const TensorField& gain) const {
    call.set(streams, call.ranked(gain, 2).shape[0]);
    call.set(hidden, call[gain].shape[1]);
  }
  TensorLayout& state_table(Layouts& layouts, const TensorField& field, DType dtype) const {
    return layouts.set(field, dtype, {layouts[streams], layouts[hidden]});
  }
};

class FusedWeight final : public GainsOperation {
 public:
  FusedWeight() : GainsOperation("engram.fused_weight", "Multiplies the gate's two RMSNorm gains") {}

  TensorField weight_hidden = input("weight_hidden", "The streams' gain, (hc_mult, hidden)");
  TensorField weight_embed = input("weight_embed", "The keys' gain");
  TensorField weight_fused = output("weight_fused", "Their product in f32");

  Field<std::int64_t> block_threads = tunable("block_threads", "Threads in a block", {32, 64, 128, 256});

  void infer(Call& call) const override { infer_sizes(call, weight_hidden); }

  void layout(Layouts& layouts) const override {
    state_table(layouts, weight_hidden, DType::bf16).aligned(8);
    state_table(layouts, weight_embed, DType::bf16).aligned(8);
    state_table(layouts, weight_fused, DType::f32).aligned(16);
  }

  void prepare(Plan& plan) const override {
    plan.add(0, "engram/weights.cu", "fused_weight", plan[streams] * plan[hidden], threads_of(plan));
  }

  void bind(const Call& call, Launches& launches) const override {
    const std::int64_t threads = threads_of(launches.plan());
    launches.add(0, {.grid = ceil_div(call[weight_fused].numel(), 4 * threads), .block = threads},
                 call[weight_hidden].data, call[weight_embed].data, call[weight_fused].data);
  }

  void reference(const Call& call) const override {
    const host::Elements a(call[weight_hidden]), b(call[weight_embed]), product(call[weight_fused]);
    for (int m = 0; m < call[streams]; ++m) {
      for (int h = 0; h < call[hidden]; ++h) product.set(a.get(m, h) * b.get(m, h), m, h);
    }
  }

  std::vector<std::string> examples() const override { return {"hc_mult=3 hidden=200"}; }

 private:
  std::int64_t threads_of(const Plan& plan) const { return plan.values().get_or(block_threads, 64); }
};

class GradWReduce final : public GainsOperation {
 public:
  GradWReduce()
      : GainsOperation("engram.grad_w_reduce",
                       "Adds the gate's partial gradients to those of its two gains") {}

  TensorField partials = input("grad_w_partial", "From engram_gate_bwd, (num_partials, hc_mult, hidden)");
  TensorField weight_hidden = input("weight_hidden", "The streams' gain, (hc_mult, hidden)");
  TensorField weight_embed = input("weight_embed", "The keys' gain");
  TensorField grad_hidden = inout("grad_weight_hidden", "An f32 accumulator");
  TensorField grad_embed =
      inout("grad_weight_embed", "Another, or the same one for tied gains").may_be(grad_hidden);

  Field<std::int64_t> num_partials =
      count("num_partials", "Rows of grad_w_partial").at_most(65536).usual(132);
  Field<std::int64_t> block_columns = tunable("block_columns", "Columns that a block sums", {32, 64, 128});

  void infer(Call& call) const override {
    infer_sizes(call, weight_hidden);
    call.set(num_partials, call.ranked(partials, 3).shape[0]);
  }

  void layout(Layouts& layouts) const override {
    layouts.set(partials, DType::f32, {layouts.extent(num_partials), layouts[streams], layouts[hidden]})
        .aligned(16);
    for (const TensorField& gain : {weight_hidden, weight_embed}) state_table(layouts, gain, DType::bf16);
    for (const TensorField& total : {grad_hidden, grad_embed}) state_table(layouts, total, DType::f32);
  }

  void prepare(Plan& plan) const override {
    plan.add(0, "engram/weights.cu", "grad_w_reduce", plan[streams] * plan[hidden], columns_of(plan) / 4,
             kRows);
  }

  void bind(const Call& call, Launches& launches) const override {
    const std::int64_t columns = columns_of(launches.plan());
    launches.add(0, {.grid = ceil_div(call[grad_hidden].numel(), columns), .block = columns / 4 * kRows},
                 call[partials].data, call[weight_hidden].data, call[weight_embed].data,
                 call[grad_hidden].data, call[grad_embed].data, static_cast<int>(call[num_partials]));
  }

  void reference(const Call& call) const override {
    const host::Elements rows(call[partials]), a(call[weight_hidden]), b(call[weight_embed]);
    const host::Elements grad_a(call[grad_hidden]), grad_b(call[grad_embed]);
    for (int m = 0; m < call[streams]; ++m) {
      for (int h = 0; h < call[hidden]; ++h) {
        double sum = 0;
        for (int row = 0; row < call[num_partials]; ++row) sum += rows.get(row, m, h);
        grad_a.set(grad_a.get(m, h) + sum * b.get(m, h), m, h);
        grad_b.set(grad_b.get(m, h) + sum * a.get(m, h), m, h);
      }
    }
  }

  host::Tolerance tolerance(const Values& /*values*/, const TensorInfo& /*tensor*/) const override {
    return {.rms = 1e-6};
  }

  std::vector<std::string> examples() const override { return {"num_partials=151 hc_mult=3 hidden=200"}; }

 private:
  static constexpr std::int64_t kRows = 16;

  std::int64_t columns_of(const Plan& plan) const { return plan.values().get_or(block_columns, 64); }
};

const Registration kFusedWeight = registration<FusedWeight>();
const Registration kGradWReduce = registration<GradWReduce>();

}  // namespace

void fused_weight(Runtime& runtime, Stream stream, const TensorView& weight_hidden,
                  const TensorView& weight_embed, const TensorView& weight_fused) {
  run_with(runtime, stream, described<FusedWeight>(), {weight_hidden, weight_embed, weight_fused});
}

void grad_w_reduce(Runtime& runtime, Stream stream, const TensorView& grad_w_partial,
                   const TensorView& weight_hidden, const TensorView& weight_embed,
                   const TensorView& grad_weight_hidden, const TensorView& grad_weight_embed) {
  run_with(runtime, stream, described<GradWReduce>(),
           {grad_w_partial, weight_hidden, weight_embed, grad_weight_hidden, grad_weight_embed});
}

}  // namespace cukiln::engram
