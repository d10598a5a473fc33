#include "common/describing.hpp"

namespace cukiln::engram {
namespace {

constexpr host::Tolerance kRoundedInF32{.relative = 2e-6, .absolute = 1e-12};

struct MomentumUpdate final : Operation {
  static constexpr i64 kThreads = 256;

  Size elements = count("num_elements", "Elements of grad").at_most(i64{1} << 39).usual(1 << 25);
  Type grad_dtype = dtypes("grad_dtype", "The dtype of grad", {DType::f32, DType::bf16});
  Type momentum_dtype = dtypes("momentum_dtype", "The dtype of momentum_buffer", {DType::f32, DType::bf16});
  Real beta1 = real("beta1", "The share of the momentum that is kept").usual(0.95);
  Flag nesterov = flag("nesterov", "Look one step ahead", true);
  Tensor grad = input("grad", "The gradient", grad_dtype, {elements}).aligned(16);
  Tensor momentum = inout("momentum_buffer", "Moves towards grad", momentum_dtype, {elements}).aligned(16);
  Tensor out =
      output("out", "The update, from the momentum before it is rounded", DType::f32, {elements}).aligned(16);

  MomentumUpdate()
      : Operation("engram.sinkhorn_momentum_update", "Updates a momentum, and gives the update to balance") {
    python("(grad, momentum_buffer, beta1, nesterov)");
    examples({"num_elements=5003", "num_elements=4102 grad_dtype=bf16 momentum_dtype=bf16 nesterov=false"});
  }

  void prepare(Plan& plan) const override {
    plan.add(0, "momentum_update", plan[grad_dtype], plan[momentum_dtype], plan[nesterov], kThreads);
  }
  void bind(const Call& call, Launches& launches) const override {
    launches.add(0, {.grid = ceil_div(call[elements], 4 * kThreads), .block = kThreads}, call.data(grad),
                 call.data(momentum), call.data(out), call[elements], call.narrow(beta1),
                 static_cast<float>(1 - call[beta1]));
  }
  void reference(const Call& call) const override {
    const float beta = call.narrow(beta1), alpha = static_cast<float>(1 - call[beta1]);
    for (i64 at = 0; at < call[elements]; ++at) {
      const float gradient = call.elements(grad).get(at),
                  moved = std::fma(call.elements(momentum).get(at), beta, alpha * gradient);
      call.elements(momentum).set(moved, at);
      call.elements(out).set(call[nesterov] ? std::fma(gradient, alpha, beta * moved) : moved, at);
    }
  }
};

/// A matrix between its row and column scales.
struct ScaledMatrix {
  ScaledMatrix(Operation& owner, bool updates_rows) : op(owner), updates(updates_rows) {}

  Operation& op;
  bool updates;
  Size rows = op.count("num_rows", "Rows of matrix").at_most(std::numeric_limits<int>::max()).usual(16384);
  Size columns = op.size("num_columns", "Its columns").multiple_of(4).at_most(16384).usual(5120);
  Real eps = op.real("eps", "Added to each norm").defaults_to(1e-20);
  Tensor matrix = op.input("matrix", "Before scaling", DType::f32, {rows, columns}).aligned(16);
  Tensor row_scale =
      (updates ? op.inout("row_scale", "A factor for each row, which is divided by the row's norm",
                          DType::f32, {rows})
               : op.input("row_scale", "A factor for each row", DType::f32, {rows}))
          .uniform(0.5, 2);
  Tensor col_scale =
      op.input("col_scale", "A factor for each column", DType::f32, {columns}).aligned(16).uniform(0.5, 2);

  i64 team(const Values& values) const {
    return std::min<i64>(round_up(ceil_div(values[columns], 16), kWarp), 512);
  }
  i64 threads(const Values& values) const { return team(values) == kWarp ? 512 : team(values); }
  i64 teams(const Values& values) const { return threads(values) / team(values); }
  std::string type(const Plan& plan) const {
    return device_type("TeamRow", plan[columns], team(plan), threads(plan));
  }

  /// On the CPU: a scaled row, and its norm.
  std::pair<std::vector<double>, double> scaled(const Call& call, i64 row) const {
    std::vector<double> values(call[columns]);
    double squares = 0;
    for (i64 column = 0; column < call[columns]; ++column) {
      values[column] = double{call.elements(row_scale).get(row)} * call.elements(matrix).get(row, column) *
                       call.elements(col_scale).get(column);
      squares += values[column] * values[column];
    }
    return {values, std::sqrt(squares)};
  }
};

struct SinkhornStep final : Operation {
  ScaledMatrix in{*this, true};
  Size num_partials =
      integer("num_partials",
              "Rows of col_sumsq_partial, each one block's work; best three times the SM budget")
          .per_call()
          .between(1, 65536)
          .usual(396);
  Size most_stages = tunable("stages", "The most rows on their way to a team", {1, 2, 3});
  Tensor norms = output("row_norm", "The norm of each scaled row", DType::f32, {in.rows});
  Tensor partials = output("col_sumsq_partial",
                           "Rows that add up to each column's sum of squares, after the rows are normalised",
                           DType::f32, {num_partials, in.columns})
                        .aligned(16)
                        .shows(num_partials);

  SinkhornStep()
      : Operation("engram.sinkhorn_step",
                  "Normalises the rows of a scaled matrix, and sums the squares of its columns") {
    within(kRoundedInF32);
    python(
        "(matrix, row_scale, col_scale, eps); num_partials = 3 * _calls.sm_budget() if col_sumsq_partial is "
        "None else None");
    examples({"num_rows=301 num_columns=260 num_partials=5", "num_rows=20 num_columns=1028 num_partials=3",
              "num_rows=2 num_columns=16384 num_partials=3"});
  }

  void prepare(Plan& plan) const override {
    const i64 on_sm = plan[in.columns] <= 256 || (in.teams(plan) == 1 && in.threads(plan) <= 320) ? 3 : 1;
    const i64 stage_bytes = ring_stage_bytes(ceil_div(plan[in.columns], 4 * in.team(plan)), in.threads(plan));
    const i64 other_bytes = 2048 + (in.teams(plan) > 1 ? 4 * in.teams(plan) * plan[in.columns] : 0);
    const i64 stages = std::clamp<i64>((plan.max_shared_bytes() / on_sm - other_bytes) / stage_bytes, 1,
                                       plan.get_or(most_stages, in.teams(plan) > 1 ? 2 : 1));
    plan.keep(stages * stage_bytes);
    plan.add(0, "sinkhorn_step", in.type(plan), on_sm, stages);
  }
  void bind(const Call& call, Launches& launches) const override {
    launches.add(
        0, {.grid = call[num_partials], .block = in.threads(call), .shared_bytes = launches.kept<i64>()},
        call.data(in.matrix), call.data(in.row_scale), call.data(in.col_scale), call.narrow(in.eps),
        call.data(norms), call.data(partials), call[in.rows]);
  }
  void reference(const Call& call) const override {
    const host::Elements sums(call[partials]), scales(call[in.row_scale]);
    host::Random::fill(call[partials], [] { return 0.0; });
    for (i64 row = 0; row < call[in.rows]; ++row) {
      const auto [values, norm] = in.scaled(call, row);
      call.elements(norms).set(norm, row);
      scales.set(scales.get(row) / (norm + call[in.eps]), row);
      const i64 block = row / in.teams(call) % call[num_partials];
      for (i64 column = 0; column < call[in.columns]; ++column)
        sums.set(sums.get(block, column) + std::pow(values[column] / (norm + call[in.eps]), 2), block,
                 column);
    }
  }
};

struct SinkhornStepReduce final : Operation {
  Size num_partials = count("num_partials", "Rows of col_sumsq_partial").at_most(65536).usual(396);
  Size columns = count("num_columns", "Its columns").at_most(16384).usual(5120);
  Tensor partials =
      input("col_sumsq_partial", "From sinkhorn_step", DType::f32, {num_partials, columns}).uniform(0, 1);
  Tensor out = output("col_sumsq", "The sum of its rows, in a fixed order", DType::f32, {columns})
                   .within(kRoundedInF32);

  SinkhornStepReduce()
      : Operation("engram.sinkhorn_step_reduce", "Adds up the partial sums of sinkhorn_step") {
    couple_rows();
    python("(col_sumsq_partial, col_sumsq)");
    examples({"num_partials=75 num_columns=100"});
  }

  void prepare(Plan& plan) const override { plan.add(0, "sinkhorn_step_reduce"); }
  void bind(const Call& call, Launches& launches) const override {
    launches.add(0, column_sum_launch(call[columns]), call.data(partials), call.narrow(num_partials),
                 call.narrow(columns), call.data(out));
  }
  void reference(const Call& call) const override {
    for (i64 column = 0; column < call[columns]; ++column) {
      double sum = 0;
      for (i64 row = 0; row < call[num_partials]; ++row) sum += call.elements(partials).get(row, column);
      call.elements(out).set(sum, column);
    }
  }
};

struct SinkhornFinalize final : Operation {
  ScaledMatrix in{*this, false};
  Real alpha = real("alpha", "The norm of each resulting row").usual(2);
  Tensor out = output("out", "The balanced matrix", in.matrix).may_be(in.matrix).within(kRoundedInF32);

  SinkhornFinalize()
      : Operation("engram.sinkhorn_finalize", "Applies the scales, and gives each row one norm") {
    python("(matrix, row_scale, col_scale, eps, alpha, out)");
    examples({"num_rows=301 num_columns=260", "num_rows=3 num_columns=8200"});
  }

  void prepare(Plan& plan) const override { plan.add(0, "sinkhorn_finalize", in.type(plan)); }
  void bind(const Call& call, Launches& launches) const override {
    launches.add(0, {.grid = ceil_div(call[in.rows], in.teams(call)), .block = in.threads(call)},
                 call.data(in.matrix), call.data(in.row_scale), call.data(in.col_scale), call.narrow(in.eps),
                 call.narrow(alpha), call.data(out), call[in.rows]);
  }
  void reference(const Call& call) const override {
    for (i64 row = 0; row < call[in.rows]; ++row) {
      const auto [values, norm] = in.scaled(call, row);
      for (i64 column = 0; column < call[in.columns]; ++column)
        call.elements(out).set(values[column] * call[alpha] / (norm + call[in.eps]), row, column);
    }
  }
};

const Registered<MomentumUpdate> kMomentumUpdate;
const Registered<SinkhornStep> kSinkhornStep;
const Registered<SinkhornStepReduce> kSinkhornStepReduce;
const Registered<SinkhornFinalize> kSinkhornFinalize;

}  // namespace
}  // namespace cukiln::engram
