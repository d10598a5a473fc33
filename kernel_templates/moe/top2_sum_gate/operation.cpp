#include "moe/router.hpp"

namespace cukiln::moe {
namespace {

struct Top2SumGate final : Operation {
  Routing router{*this};

  Top2SumGate() : Operation("moe.top2_sum_gate", "Routes tokens: from logits to experts and their weights") {
    cpp("(logits, bias, RouterOptions options{" + kRouterOptions + "}, topk_idx, topk_weights, status = {})");
    python("(logits, bias, " + kRouterOptions +
           ", *, out_idx: topk_idx, out_weights: topk_weights); scoring_func = str(scoring_func).lower()");
    examples(
        {"num_tokens=33 num_groups=8 num_topk_groups=4 routed_scaling_factor=2.5",
         "num_tokens=50 num_routed_experts=72 num_topk=6 scoring_func=sqrtsoftplus use_shared_as_routed=true "
         "num_shared_experts=2 num_replicas=33 ep_rank=3 num_ep_ranks=4 tp_rank=1 num_tp_ranks=2 "
         "has_mask=true "
         "has_fix_routing_mask=true has_unmapped_topk_idx=true has_status=true",
         "num_tokens=20 num_routed_experts=150 num_topk=5 num_groups=6 num_topk_groups=2 "
         "scoring_func=softmax "
         "logits_dtype=bf16 has_unmapped_topk_idx=true use_shared_as_routed=true num_shared_experts=1",
         "num_tokens=5 num_routed_experts=1024 num_topk=32 scoring_func=softmax"});
  }

  void infer(Call& call) const override { router.ranks.check(call); }
  void prepare(Plan& plan) const override {
    plan.add(0, "top2_sum_gate", router.type(plan), Routing::kThreads);
  }
  void bind(const Call& call, Launches& launches) const override {
    launches.add(0, launch_of_warps(call[router.num_tokens], Routing::kThreads),
                 router.arguments(call, launches), call[router.num_tokens]);
  }
  void reference(const Call& call) const override { router.reference(call); }
};

const Registered<Top2SumGate> kTop2SumGate;

}  // namespace
}  // namespace cukiln::moe
