#include "moe/selection_reference.hpp"
#include "moe/slots.hpp"

namespace cukiln::moe {
namespace {

struct TopkGate final : Operation {
  static constexpr i64 kThreads = 256;

  Size num_tokens = count("num_tokens", "Rows of scores").usual(8001);
  Size num_experts = size("num_experts", "Columns of scores").at_most(2048).usual(256);
  Type dtype = dtypes("dtype", "The dtype of scores", {DType::f32, DType::bf16});
  Size num_topk = integer("num_topk", "Experts to pick").at_least(1).usual(8);
  Tensor scores = input("scores", "Equal ones rank by ascending index", dtype, {num_tokens, num_experts})
                      .any_row_stride();
  Tensor topk_idx = output("topk_idx", "The best experts, best first", DType::i64, {num_tokens, num_topk});

  TopkGate() : Operation("moe.topk_gate", "Picks the best experts of each token") {
    cpp("(scores, num_topk, topk_idx)");
    python("(scores, num_topk, *, out: topk_idx)");
    examples({"num_tokens=33", "num_tokens=70 num_experts=16 num_topk=6",
              "num_tokens=70 num_experts=108 num_topk=6 dtype=bf16",
              "num_tokens=9 num_experts=1024 num_topk=32 dtype=bf16",
              "num_tokens=9 num_experts=70 num_topk=70 dtype=bf16"});
  }

  void prepare(Plan& plan) const override {
    require(plan[num_topk] <= plan[num_experts], "num_topk is ", plan[num_topk], "; expected at most the ",
            plan[num_experts], " experts");
    plan.add(0, "topk_gate", plan[dtype], plan[num_experts], plan[num_topk], kThreads);
  }

  void bind(const Call& call, Launches& launches) const override {
    launches.add(0, launch_of_warps(call[num_tokens], kThreads), call.data(scores), call[scores].strides[0],
                 call.data(topk_idx), call[num_tokens]);
  }

  void reference(const Call& call) const override {
    const host::Elements given(call[scores]);
    const host::Elements chosen(call[topk_idx]);
    std::vector<float> row(call[num_experts]);
    for (i64 token = 0; token < call[num_tokens]; ++token) {
      for (std::size_t expert = 0; expert < row.size(); ++expert) row[expert] = given.get(token, expert);
      const std::vector<i64> order = topk_order(row);
      for (i64 k = 0; k < call[num_topk]; ++k) chosen.raw<i64>(token, k) = order[k];
    }
  }
};

const Registered<TopkGate> kTopkGate;

}  // namespace
}  // namespace cukiln::moe
