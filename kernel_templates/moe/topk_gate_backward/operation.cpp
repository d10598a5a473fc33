#include "moe/slots.hpp"

namespace cukiln::moe {
namespace {

struct TopkGateBackward final : Operation {
  static constexpr i64 kThreads = 128;

  Size num_tokens = count("num_tokens", "Rows of scores").at_most(kMaxRows).usual(8001);
  Size num_experts = size("num_routed_experts", "Its columns").at_most(kMaxExperts).usual(256);
  Size num_topk = size("num_topk", "Routed slots of a token").at_most(kWarp).usual(8);
  Size num_sequences =
      count("num_sequences", "Rows of grad_scores_sum, which share the tokens evenly").optional();
  Real factor = real("routed_scaling_factor", "As in the forward pass").defaults_to(1);
  Status status{*this};
  Size blocks_on_sm =
      tunable("blocks_on_sm", "Blocks that must fit an SM, which limits their registers", {12, 16});

  Tensor scores =
      input("scores", "From topk_gate_forward", DType::f32, {num_tokens, num_experts}).uniform(0.1, 2);
  Tensor ids = input("topk_idx", "The experts before they are mapped; -1 leaves a slot out", DType::i64,
                     {num_tokens, num_topk})
                   .any_row_stride()
                   .integers(-1, num_experts);
  Tensor weights = input("topk_weights", "Their weights", DType::f32, {num_tokens, num_topk})
                       .any_row_stride()
                       .uniform(0, 0.3);
  Tensor grad_weights = input("grad_topk_weights", "The gradient of those", weights).any_row_stride();
  Tensor mask = input("mask", "False leaves a token out of its sequence's sum", DType::boolean, {num_tokens})
                    .optional()
                    .integers(0, 2);
  Tensor grad_sums = input("grad_scores_sum", "The gradient of each sequence's sum of normalised scores",
                           DType::f32, {num_sequences, num_experts})
                         .optional();
  Tensor out = output("out", "The gradient of the logits", scores)
                   .aligned(16)
                   .within({.relative = 1e-5, .absolute = 1e-6});

  TopkGateBackward() : Operation("moe.topk_gate_backward", "The gradient of topk_gate_forward") {
    num_sequences.derived(1, grad_sums.given());
    cpp("(scores, topk_idx, topk_weights, grad_topk_weights, GateGradientOptions "
        "options{routed_scaling_factor, mask, grad_scores_sum}, out, status = {})");
    python("(scores, topk_idx, topk_weights, grad_topk_weights, routed_scaling_factor)");
    examples({"num_tokens=33 routed_scaling_factor=1.5",
              "num_tokens=68 num_routed_experts=37 num_topk=19 has_mask=true has_grad_scores_sum=true "
              "num_sequences=4"});
  }

  void infer(Call& call) const override {
    require(!call.has(grad_sums) || call[num_tokens] == 0 ||
                (call[num_sequences] > 0 && call[num_tokens] % call[num_sequences] == 0),
            "grad_scores_sum has ", call[num_sequences], " rows; expected a divisor of the ",
            call[num_tokens], " tokens");
  }

  void prepare(Plan& plan) const override {
    require(!plan.has(mask) || plan.has(grad_sums), "mask needs grad_scores_sum");
    plan.add(0, "topk_gate_backward", plan[num_experts], plan[num_topk], plan.has(grad_sums), kThreads,
             plan.get_or(blocks_on_sm, plan[num_experts] <= 256 ? 16 : 0));
  }

  i64 sequence_tokens(const Call& call) const {
    return call[num_tokens] / std::max<i64>(call[num_sequences], 1);
  }

  void bind(const Call& call, Launches& launches) const override {
    launches.add(0, launch_of_warps(call[num_tokens], kThreads), call.data(scores),
                 slots_of<const i64>(call[ids]), slots_of<const float>(call[weights]),
                 slots_of<const float>(call[grad_weights]), call.data(mask), call.data(grad_sums),
                 call.data(out), call[num_tokens], sequence_tokens(call), call.narrow(factor),
                 status.sink(call, launches));
  }

  void reference(const Call& call) const override {
    const host::Elements p(call[scores]), incoming(call[grad_weights]), by_sum(call[grad_sums]);
    for (i64 token = 0; token < call[num_tokens]; ++token) {
      std::vector<double> terms(call[num_experts]);
      const auto expert_of = [&](i64 slot) {
        return status.checked_index(call, call.elements(ids).raw<i64>(token, slot), call[num_experts]);
      };
      double divisor = 1e-20, shared_part = 0, total = 0, dot = 0;
      for (i64 slot = 0; slot < call[num_topk]; ++slot) {
        if (expert_of(slot) < 0) continue;
        divisor += p.get(token, expert_of(slot));
        shared_part += double{incoming.get(token, slot)} * call.elements(weights).get(token, slot);
      }
      for (i64 slot = 0; slot < call[num_topk]; ++slot) {
        if (expert_of(slot) >= 0)
          terms[expert_of(slot)] += (call[factor] * incoming.get(token, slot) - shared_part) / divisor;
      }
      const bool counts = by_sum && (!call.has(mask) || call.elements(mask).get(token) != 0);
      const auto summed = [&](i64 expert) {
        return double{by_sum.get(token / sequence_tokens(call), expert)};
      };
      for (i64 expert = 0; counts && expert < call[num_experts]; ++expert)
        total += p.get(token, expert), dot += summed(expert) * p.get(token, expert);
      for (i64 expert = 0; expert < call[num_experts]; ++expert) {
        const double score = p.get(token, expert),
                     gradient = terms[expert] + (counts ? (summed(expert) - dot / total) / total : 0);
        call.elements(out).set(score == 0 ? 0 : gradient * -std::expm1(-score * score) / (2 * score), token,
                               expert);
      }
    }
  }
};

const Registered<TopkGateBackward> kTopkGateBackward;

}  // namespace
}  // namespace cukiln::moe
