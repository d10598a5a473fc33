#include "moe/router.hpp"

namespace cukiln::moe {
namespace {

class Top2SumGate final : public RouterOperation {
 public:
  Top2SumGate()
      : RouterOperation("moe.top2_sum_gate", "Routes tokens: from logits to experts and their weights") {
    couple_rows();
  }

  void prepare(Plan& plan) const override {
    plan.add(0, "moe/top2_sum_gate.cu", "top2_sum_gate", router_type(plan.values()), kRouterThreads);
  }

  void bind(const Call& call, Launches& launches) const override {
    launches.add(0, launch_of_warps(call[num_tokens], kRouterThreads), router_arguments(call, launches),
                 call[num_tokens]);
  }

  std::vector<std::string> examples() const override {
    return {
        "num_tokens=33 num_groups=8 num_topk_groups=4 routed_scaling_factor=2.5",
        "num_tokens=50 num_routed_experts=72 num_topk=6 scoring_func=sqrtsoftplus use_shared_as_routed=true "
        "num_shared_experts=2 num_replicas=33 ep_rank=3 num_ep_ranks=4 tp_rank=1 num_tp_ranks=2 "
        "has_mask=true "
        "has_fix_routing_mask=true has_unmapped_topk_idx=true has_status=true",
        "num_tokens=20 num_routed_experts=150 num_topk=5 num_groups=6 num_topk_groups=2 scoring_func=softmax "
        "logits_dtype=bf16 has_unmapped_topk_idx=true use_shared_as_routed=true num_shared_experts=1",
        "num_tokens=5 num_routed_experts=1024 num_topk=32 scoring_func=softmax",
    };
  }
};

const Registration kTop2SumGate = registration<Top2SumGate>();

}  // namespace

void top2_sum_gate(Runtime& runtime, Stream stream, const TensorView& logits, const TensorView& bias,
                   const RouterOptions& options, const TensorView& topk_idx, const TensorView& topk_weights,
                   const TensorView& status) {
  const auto& op = described<Top2SumGate>();
  Call call(op);
  op.set_options(call, options);
  call.set(op.logits, logits);
  call.set(op.bias, bias);
  call.set(op.topk_idx, topk_idx);
  call.set(op.topk_weights, topk_weights);
  call.set(op.status, status);
  run(runtime, stream, call);
}

}  // namespace cukiln::moe
