#include "moe/experts/experts.hpp"
#include "moe/router.hpp"

namespace cukiln::moe {
namespace {

/// Both operations' examples have these sizes, and so share their products' kernels.
const std::string kSmall = " hidden=136 intermediate=72 num_experts=6 num_topk=5 tile_m=64";

struct Experts final : Operation {
  Size num_tokens = count("num_tokens", "Rows of x").at_most(1 << 30).usual(32);
  Size num_topk = size("num_topk", "Slots of a token").at_most(1 << 16).usual(8);
  Status status{*this};
  ExpertSteps steps{status, num_tokens, num_topk};
  Tensor topk_idx = input("topk_idx", "Each slot's id, or -1", DType::i64, {num_tokens, num_topk})
                        .any_row_stride()
                        .integers(-1, choose(steps.map_size, steps.map_size, steps.num_experts));
  Tensor topk_weights = input("topk_weights", "Each slot's weight", DType::f32, {num_tokens, num_topk})
                            .any_row_stride()
                            .uniform(0.1, 1);

  Experts() : Operation("moe.experts", "Applies bf16 SwiGLU experts to tokens that are already routed") {
    cpp("(x, topk_idx, topk_weights, Experts experts{gate_up_proj, down_proj, expert_map, shared_gate_proj, "
        "shared_up_proj, shared_down_proj, shared_logits}, out, workspace, status = {})");
    cpp("*_workspace_bytes(x, topk_idx, topk_weights, Experts experts)");
    python("(x, topk_idx, topk_weights, gate_up_proj, down_proj)");
    examples({"num_tokens=19 num_global_experts=11 shared_intermediate=40 has_shared_logits=true" + kSmall,
              "num_tokens=4300 has_status=true" + kSmall});
  }

  void infer(Call& call) const override { steps.check(call); }
  void prepare(Plan& plan) const override { steps.prepare(plan); }
  void bind(const Call& call, Launches& launches) const override {
    steps.bind(call, launches, call[topk_idx], call[topk_weights]);
  }
  void reference(const Call& call) const override {
    steps.reference(call, call[topk_idx], call[topk_weights]);
  }
  Cost cost(const Call& call) const override { return steps.cost(call, call[topk_idx]); }
};

struct Layer final : Operation {
  static constexpr int kRoute = ExpertSteps::kFirstFreeVariant;

  Routing routing{*this};
  ExpertSteps steps{routing.status, routing.num_tokens, routing.slots};

  Layer() : Operation("moe.layer", "Routes tokens, and applies bf16 SwiGLU experts and a shared one") {
    routing.num_routed_experts.usual(32);
    routing.bias.optional().usually_given();
    cpp("(x, logits, bias, RouterOptions options, Experts experts, out, topk_idx, topk_weights, workspace, "
        "status = {})");
    cpp("*_workspace_bytes(x, logits, bias, RouterOptions options, Experts experts)");
    python(
        "(x, logits, gate_up_proj, down_proj, num_topk, *, scoring_func) -> out, topk_idx, topk_weights; "
        "scoring_func = str(scoring_func).lower()");
    examples(
        {"num_tokens=19 num_routed_experts=6 shared_intermediate=40 routed_scaling_factor=2.5" + kSmall,
         "num_tokens=140 num_routed_experts=11 num_global_experts=11 scoring_func=softmax has_bias=false "
         "logits_dtype=bf16" +
             kSmall});
  }

  void infer(Call& call) const override {
    routing.ranks.check(call);
    steps.check(call);
  }

  void prepare(Plan& plan) const override {
    plan.add(kRoute, {"top2_sum_gate", "../top2_sum_gate/kernel.cu"}, routing.type(plan), Routing::kThreads);
    require(routing.local_experts(plan) == steps.id_count(plan), "the router gives ",
            routing.local_experts(plan), " ids, but ", plan[steps.map_size] != 0 ? "expert_map" : "down_proj",
            " has ", steps.id_count(plan), " experts; expected as many");
    steps.prepare(plan);
  }

  void bind(const Call& call, Launches& launches) const override {
    launches.add(kRoute, launch_of_warps(call[routing.num_tokens], Routing::kThreads),
                 routing.arguments(call, launches), call[routing.num_tokens]);
    steps.bind(call, launches, call[routing.topk_idx], call[routing.topk_weights]);
  }

  void reference(const Call& call) const override {
    routing.reference(call);
    steps.reference(call, call[routing.topk_idx], call[routing.topk_weights]);
  }

  /// Routes into tensors of its own, since the call's results may be unwritten.
  Cost cost(const Call& call) const override {
    std::vector<i64> ids(call[routing.topk_idx].numel());
    std::vector<float> weights(ids.size());
    const TensorView ids_view = call[routing.topk_idx].at(ids.data());
    const TensorView weights_view = call[routing.topk_weights].at(weights.data());
    Call routed = call;
    routed.set(routing.topk_idx, ids_view);
    routed.set(routing.topk_weights, weights_view);
    routing.reference(routed);
    return steps.cost(call, ids_view);
  }
};

const Registered<Experts> kExperts;
const Registered<Layer> kLayer;

}  // namespace
}  // namespace cukiln::moe
