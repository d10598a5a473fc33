#include "engram/gate.hpp"

namespace cukiln::engram {
namespace {

struct FusedWeight final : Operation {
  Size streams = stream_count(*this), hidden = hidden_size(*this);
  Tensor weight_hidden =
      input("weight_hidden", "The streams' gain", DType::bf16, {streams, hidden}).aligned(8);
  Tensor weight_embed = input("weight_embed", "The keys' gain", weight_hidden);
  Tensor weight_fused = output("weight_fused", "Their product", DType::f32, {streams, hidden}).aligned(16);
  Size block_threads = tunable("block_threads", "Threads in a block", {32, 64, 128, 256}).defaults_to(64);

  FusedWeight() : Operation("engram.fused_weight", "Multiplies the gate's two RMSNorm gains") {
    python("(weight_hidden, weight_embed, *, out: weight_fused)");
    examples({"hc_mult=3 hidden=200"});
  }

  void prepare(Plan& plan) const override {
    plan.add(0, "fused_weight", plan[streams] * plan[hidden], plan[block_threads]);
  }

  void bind(const Call& call, Launches& launches) const override {
    const i64 threads = launches.plan()[block_threads];
    launches.add(0, {.grid = ceil_div(call[weight_fused].numel(), 4 * threads), .block = threads},
                 call.data(weight_hidden), call.data(weight_embed), call.data(weight_fused));
  }

  void reference(const Call& call) const override {
    const host::Elements a(call[weight_hidden]), b(call[weight_embed]), product(call[weight_fused]);
    for (int m = 0; m < call[streams]; ++m) {
      for (int h = 0; h < call[hidden]; ++h) product.set(a.get(m, h) * b.get(m, h), m, h);
    }
  }
};

struct GradWReduce final : Operation {
  static constexpr i64 kRows = 16;

  Size streams = stream_count(*this), hidden = hidden_size(*this);
  Size num_partials = count("num_partials", "Rows of grad_w_partial").at_most(65536).usual(132);
  Tensor partials =
      input("grad_w_partial", "From engram_gate_bwd", DType::f32, {num_partials, streams, hidden})
          .aligned(16);
  Tensor weight_hidden = input("weight_hidden", "The streams' gain", DType::bf16, {streams, hidden});
  Tensor weight_embed = input("weight_embed", "The keys' gain", weight_hidden);
  Tensor grad_hidden = inout("grad_weight_hidden", "An accumulator", DType::f32, {streams, hidden});
  Tensor grad_embed =
      inout("grad_weight_embed", "Another", DType::f32, {streams, hidden}).may_be(grad_hidden);
  Size block_columns = tunable("block_columns", "Columns that a block sums", {32, 64, 128}).defaults_to(64);

  GradWReduce()
      : Operation("engram.grad_w_reduce", "Adds the gate's partial gradients to those of its two gains") {
    within({.rms = 1e-6});
    examples({"num_partials=151 hc_mult=3 hidden=200"});
  }

  void prepare(Plan& plan) const override {
    plan.add(0, "grad_w_reduce", plan[streams] * plan[hidden], plan[block_columns] / 4, kRows);
  }

  void bind(const Call& call, Launches& launches) const override {
    const i64 columns = launches.plan()[block_columns];
    launches.add(0, {.grid = ceil_div(call[grad_hidden].numel(), columns), .block = columns / 4 * kRows},
                 call.data(partials), call.data(weight_hidden), call.data(weight_embed),
                 call.data(grad_hidden), call.data(grad_embed), call.narrow(num_partials));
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
};

const Registered<FusedWeight> kFusedWeight;
const Registered<GradWReduce> kGradWReduce;

}  // namespace
}  // namespace cukiln::engram
