#include "moe/moe_operation.hpp"
#include "moe/selection_reference.hpp"

namespace cukiln::moe {
namespace {

class TopkGate final : public Operation {
 public:
  TopkGate() : Operation("moe.topk_gate", "Picks the best experts of each token") {}

  TensorField scores = input("scores", "(num_tokens, num_experts)");
  TensorField topk_idx = output("topk_idx", "The best experts, best first, i64 (num_tokens, num_topk)");

  Size num_tokens = count("num_tokens", "Rows of scores").usual(8001);
  Size num_experts = size("num_experts", "Columns of scores").at_most(2048).usual(256);
  Field<DType> dtype =
      inferred<DType>("dtype", "The dtype of scores").one_of({DType::f32, DType::bf16}).usual(DType::f32);
  Size num_topk = option<std::int64_t>("num_topk", "Experts to pick").at_least(1).usual(8);

  void infer(Call& call) const override {
    const TensorView& given = call.ranked(scores, 2);
    call.set(num_tokens, given.shape[0]);
    call.set(num_experts, given.shape[1]);
    call.set(dtype, given.dtype);
  }

  void layout(Layouts& layouts) const override {
    layouts.set(scores, layouts[dtype], {layouts.extent(num_tokens), layouts[num_experts]}).any_row_stride();
    layouts.set(topk_idx, DType::i64, {layouts.extent(num_tokens), layouts[num_topk]});
  }

  void prepare(Plan& plan) const override {
    require(plan[num_topk] <= plan[num_experts], "num_topk is ", plan[num_topk], "; expected at most the ",
            plan[num_experts], " experts");
    plan.add(0, "moe/topk_gate.cu", "topk_gate", plan[dtype], plan[num_experts], plan[num_topk], kThreads);
  }

  void bind(const Call& call, Launches& launches) const override {
    launches.add(0, launch_of_warps(call[num_tokens], kThreads), call[scores].data, call[scores].strides[0],
                 call[topk_idx].data, call[num_tokens]);
  }

  void reference(const Call& call) const override {
    const host::Elements given(call[scores]);
    const host::Elements chosen(call[topk_idx]);
    std::vector<float> row(call[num_experts]);
    for (std::int64_t token = 0; token < call[num_tokens]; ++token) {
      for (std::size_t expert = 0; expert < row.size(); ++expert) row[expert] = given.get(token, expert);
      const std::vector<std::int64_t> order = topk_order(row);
      for (std::int64_t k = 0; k < call[num_topk]; ++k) chosen.raw<std::int64_t>(token, k) = order[k];
    }
  }

  std::vector<std::string> examples() const override {
    return {
        "num_tokens=33",
        "num_tokens=70 num_experts=16 num_topk=6",
        "num_tokens=70 num_experts=108 num_topk=6 dtype=bf16",
        "num_tokens=9 num_experts=1024 num_topk=32 dtype=bf16",
        "num_tokens=9 num_experts=70 num_topk=70 dtype=bf16",
    };
  }

 private:
  static constexpr std::int64_t kThreads = 256;
};

const Registration kTopkGate = registration<TopkGate>();

}  // namespace

void topk_gate(Runtime& runtime, Stream stream, const TensorView& scores, std::int64_t num_topk,
               const TensorView& topk_idx) {
  const auto& op = described<TopkGate>();
  Call call(op);
  call.set(op.scores, scores);
  call.set(op.num_topk, num_topk);
  call.set(op.topk_idx, topk_idx);
  run(runtime, stream, call);
}

}  // namespace cukiln::moe
