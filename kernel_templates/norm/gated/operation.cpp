#include <bit>

#include "common/gating.hpp"
#include "norm/gated/arguments.cuh"

namespace cukiln::norm {
namespace {

Heads heads_of(const TensorView& view) {
  return {view.data, view.strides[0], view.strides[1], view.strides[2]};
}

/// What both passes take.
struct Gated : Operation {
  using Operation::Operation;
  enum Variant { kAnyAlignment, kAligned, kSum };

  Size num_tokens = count("num_tokens", "Tokens in each row of the batch").at_most(1 << 30).usual(8192);
  Size batch = count("batch", "Rows of the batch").at_most(1 << 30).usual(1);
  Size heads = count("heads", "Heads, each normalised alone").at_most(1 << 30).usual(32);
  Size head_size = size("head_size", "Channels of a head").at_most(2048).usual(128);
  Type dtype =
      dtypes("dtype", "The dtype of x, the gate and the results", {DType::bf16, DType::f16, DType::f32});
  Type weight_dtype = inferred<DType>("weight_dtype", "The dtype of weight")
                          .one_of({DType::bf16, DType::f16, DType::f32})
                          .defaults_to(DType::bf16);
  Field<Activation> activation = option<Activation>("activation", "Of the gate").usual(Activation::sigmoid);
  Real eps = real("eps", "Added to the mean square").defaults_to(1e-5);
  Size least_threads = tunable("threads", "In a block, unless a row needs more", {128, 256, 512});

  Tensor x = input("x", "What is normalised", dtype, {batch, num_tokens, heads, head_size}).any_row_stride();
  Tensor gate = input("gate", "Before its activation", x).normal(0, 3);
  Tensor weight = input("weight", "A gain for each channel of a head", weight_dtype, {head_size})
                      .optional()
                      .usually_given();

  i64 run(const Values& values) const { return 16 / size_of(values[dtype]); }
  i64 row_threads(const Values& values) const {
    return static_cast<i64>(std::bit_ceil(static_cast<u64>(ceil_div(values[head_size], run(values)))));
  }
  i64 threads(const Plan& plan) const { return std::max<i64>(row_threads(plan), plan[least_threads]); }
  i64 rows_across(const Plan& plan) const { return threads(plan) / row_threads(plan); }
  i64 rows(const Call& call) const { return call[batch] * call[num_tokens] * call[heads]; }

  void add_variants(Plan& plan, const char* kernel, const char* file, i64 rows_taken) const {
    for (const Variant variant : {kAnyAlignment, kAligned}) {
      if (variant == kAligned && plan[head_size] % run(plan) != 0) continue;
      plan.add(variant, {kernel, file},
               device_type("Part", plan[dtype], plan[weight_dtype], plan[head_size], row_threads(plan),
                           threads(plan), variant == kAligned),
               plan[activation] == Activation::silu, rows_taken);
    }
  }

  Variant variant_for(const Call& call, std::initializer_list<Tensor> tensors) const {
    const auto is_aligned = [&](const Tensor& tensor) { return alignment_of(call[tensor]) >= 16; };
    return call[head_size] % run(call) == 0 && std::ranges::all_of(tensors, is_aligned) ? kAligned
                                                                                        : kAnyAlignment;
  }

  GatedInputs inputs_of(const Call& call) const {
    require(call[eps] >= 0, "eps is ", call[eps], "; expected at least 0");
    constexpr i64 kMostRows = std::numeric_limits<int>::max();
    require(call[batch] * call[num_tokens] <= kMostRows / std::max<i64>(call[heads], 1),
            "x has too many rows; expected fewer than 2^31 over its batch, tokens and heads");
    return {heads_of(call[x]),
            heads_of(call[gate]),
            call.data(weight),
            static_cast<u32>(rows(call)),
            static_cast<u32>(call[num_tokens]),
            static_cast<u32>(call[heads]),
            call.narrow(eps)};
  }

  /// One row on the host.
  struct Row {
    const Call& call;
    i64 batch, token, head;
    double rstd = 0;

    double get(const Tensor& tensor, i64 column) const {
      return call.elements(tensor).get(batch, token, head, column);
    }
    void set(const Tensor& tensor, i64 column, double value) const {
      call.elements(tensor).set(value, batch, token, head, column);
    }
  };

  Row row_at(const Call& call, i64 index) const {
    const i64 token = index / call[heads];
    Row row{call, token / call[num_tokens], token % call[num_tokens], index % call[heads]};
    double squares = 0;
    for (i64 column = 0; column < call[head_size]; ++column) squares += std::pow(row.get(x, column), 2);
    row.rstd = 1 / std::sqrt(squares / static_cast<double>(call[head_size]) + call[eps]);
    return row;
  }
  double gain(const Call& call, i64 column) const {
    return call.has(weight) ? call.elements(weight).get(column) : 1;
  }

  host::Tolerance tolerance(const Values& values, const TensorInfo& tensor) const override {
    const Form& form = tensor.form(values);
    return within_one_step(from_bits<DType>(form.dtype(values)), form.shape.size() == 1 ? 3e-4 : 1e-5);
  }
};

struct GatedForward final : Gated {
  Size rows_at_once = tunable("rows_at_once", "Rows that a thread holds", {1, 2, 4}).defaults_to(2);
  Flag with_rstd = flag("with_rstd", "Write rstd");
  Tensor out = output("out", "Results", x).any_row_stride().may_be(x);
  Tensor rstd = output("rstd", "The reciprocal of each RMS", DType::f32, {batch, num_tokens, heads})
                    .when(with_rstd)
                    .shows(with_rstd);

  GatedForward()
      : Gated("norm.gated_fwd", "RMS normalisation of each head, times a weight and an activated gate") {
    least_threads.defaults_to(128);
    cpp("(x, gate, weight, GatedOptions options{activation, eps}, out, rstd)");
    python("(x, gate, weight, activation, eps)");
    examples({"num_tokens=21 batch=2 heads=3 weight_dtype=f32 with_rstd=true",
              "num_tokens=7 heads=1 head_size=1200 dtype=f32 has_weight=false activation=silu",
              "num_tokens=9 heads=5 head_size=50 dtype=f16 weight_dtype=f16 activation=silu eps=0"});
  }

  void prepare(Plan& plan) const override {
    add_variants(plan, "gated_fwd", "kernel.cu", plan[rows_at_once]);
  }

  void bind(const Call& call, Launches& launches) const override {
    const GatedInputs inputs = inputs_of(call);
    launches.add(variant_for(call, {x, gate, weight, out}),
                 {.grid = ceil_div(rows(call), rows_across(launches.plan()) * launches.plan()[rows_at_once]),
                  .block = threads(launches.plan()),
                  .pdl = true},
                 inputs, heads_of(call[out]), call.data(rstd));
  }

  void reference(const Call& call) const override {
    for (i64 index = 0; index < rows(call); ++index) {
      const Row row = row_at(call, index);
      for (i64 column = 0; column < call[head_size]; ++column)
        row.set(out, column,
                row.get(x, column) * row.rstd * gain(call, column) *
                    activate(call[activation], row.get(gate, column)));
      if (call[with_rstd]) call.elements(rstd).set(row.rstd, row.batch, row.token, row.head);
    }
  }
};

struct GatedBackward final : Gated {
  Size least_block_rows =
      tunable("block_rows", "Rows that a block adds up", {32, 64, 128, 256}).defaults_to(64);
  Tensor grad_out = input("grad_out", "The gradient of the forward result", x);
  Tensor x_grad = output("x_grad", "The gradient of x", x).any_row_stride().may_be(grad_out);
  Tensor gate_grad = output("gate_grad", "The gradient of gate", x).any_row_stride();
  Tensor weight_grad = output("weight_grad", "The gradient of weight", weight).when(weight.given());

  GatedBackward() : Gated("norm.gated_bwd", "The gradients of gated_fwd") {
    least_threads.defaults_to(256);
    cpp("(grad_out, x, gate, weight, GatedOptions options{activation, eps}, x_grad, gate_grad, weight_grad)");
    python("(grad_out, x, gate, weight, activation, eps)");
    examples({"num_tokens=51 batch=2 heads=3 weight_dtype=f32",
              "num_tokens=7 heads=1 head_size=1200 dtype=f32 has_weight=false activation=silu",
              "num_tokens=9 heads=5 head_size=50 dtype=f16 weight_dtype=f16 activation=silu eps=0"});
  }

  i64 block_rows(const Plan& plan) const { return std::max(plan[least_block_rows], rows_across(plan)); }

  void prepare(Plan& plan) const override {
    add_variants(plan, "gated_bwd", "backward.cu", block_rows(plan));
    if (plan.has(weight)) plan.add(kSum, {"sum_gated_weight_gradients", "backward.cu"}, plan[weight_dtype]);
  }

  void bind(const Call& call, Launches& launches) const override {
    const GatedInputs inputs = inputs_of(call);
    const i64 blocks = ceil_div(rows(call), block_rows(launches.plan()));
    float* const partials =
        call.has(weight) ? launches.workspace<float>(blocks * round_up(call[head_size], kSectorColumns) * 4)
                         : nullptr;
    const Variant variant = variant_for(call, {x, gate, weight, grad_out, x_grad, gate_grad});
    launches.add(variant,
                 {.grid = blocks,
                  .block = threads(launches.plan()),
                  .shared_bytes = variant == kAligned ? threads(launches.plan()) * kThreadRingBytes : 0},
                 inputs, heads_of(call[grad_out]), heads_of(call[x_grad]), heads_of(call[gate_grad]),
                 partials);
    if (call.has(weight))
      launches.add(kSum,
                   {.grid = ceil_div(call[head_size], kSummedColumns), .block = kSumThreads, .pdl = true},
                   partials, static_cast<int>(blocks), call.narrow(head_size), call.data(weight_grad));
  }

  void reference(const Call& call) const override {
    std::vector<double> totals(call[head_size]), of_normalised(call[head_size]);
    for (i64 index = 0; index < rows(call); ++index) {
      const Row row = row_at(call, index);
      double mean = 0;
      for (i64 column = 0; column < call[head_size]; ++column) {
        const double incoming = row.get(grad_out, column), normalised = row.get(x, column) * row.rstd;
        const double opened = activate(call[activation], row.get(gate, column));
        totals[column] += incoming * normalised * opened;
        of_normalised[column] = incoming * gain(call, column) * opened;
        mean += of_normalised[column] * normalised / static_cast<double>(call[head_size]);
        row.set(
            gate_grad, column,
            incoming * gain(call, column) * normalised * slope_of(call[activation], row.get(gate, column)));
      }
      for (i64 column = 0; column < call[head_size]; ++column)
        row.set(x_grad, column, row.rstd * (of_normalised[column] - row.get(x, column) * row.rstd * mean));
    }
    for (i64 column = 0; call.has(weight) && column < call[head_size]; ++column)
      call.elements(weight_grad).set(totals[column], column);
  }
};

const Registered<GatedForward> kGatedForward;
const Registered<GatedBackward> kGatedBackward;

}  // namespace
}  // namespace cukiln::norm
