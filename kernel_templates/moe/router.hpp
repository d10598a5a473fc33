// The router's tensors and options, which top2_sum_gate and route_and_expand share.
#pragma once

#include "moe/slots.hpp"

namespace cukiln::moe {

/// For signatures.
inline const std::string kRouterOptions =
    "num_topk, num_topk_groups, num_groups, use_shared_as_routed, num_shared_experts, routed_scaling_factor, "
    "ep_rank, num_ep_ranks, "
    "tp_rank, num_tp_ranks, scoring_func, mask, fix_routing_mask, to_physical_map, logical_count, "
    "unmapped_topk_idx";

struct Routing {
  static constexpr i64 kThreads = 128;

  /// A gate has no ranks and an optional bias, sums its weights as a tree, and may give every replica an id.
  explicit Routing(Operation& owner, bool as_gate = false);

  /// Checks the options, and names the device's `Router` for them.
  std::string type(const Values& values) const;
  RouterArguments arguments(const Call& call, const Launches& launches) const;
  /// `route` stands in for `reference_token`.
  void reference(const Call& call, const std::function<void(i64 token)>& route = {}) const;
  /// Returns the scores.
  std::vector<float> reference_token(const Call& call, i64 token, const TensorView& added) const;
  /// One more than the largest id that any rank's router can give.
  i64 local_experts(const Values& values) const;

  Operation& op;
  bool is_gate;
  Size num_tokens = op.count("num_tokens", "Rows of logits").usual(32);
  Size num_routed_experts =
      op.size("num_routed_experts", "Columns of logits").at_most(kMaxExperts).usual(256);
  Type logits_dtype =
      op.dtypes("logits_dtype", "The dtype of logits", {DType::f32, DType::bf16}).defaults_to(DType::f32);
  Size num_topk = op.integer("num_topk", "Experts to pick").between(1, kWarp).usual(8);
  Size num_topk_groups = op.integer("num_topk_groups", "Groups to pick from").defaults_to(0);
  Size num_groups = op.integer("num_groups", "Groups of experts; 0 for none").defaults_to(0);
  Flag use_shared_as_routed =
      op.flag("use_shared_as_routed", "Append a slot of weight 1 for each shared expert");
  Size num_shared_experts =
      op.integer("num_shared_experts", "Shared experts").at_most(kMaxExperts).defaults_to(0);
  Real routed_scaling_factor =
      op.real("routed_scaling_factor", "What a token's weights sum to").defaults_to(1);
  Size ep_rank =
      op.integer("ep_rank", "Offsets the choice of replica").per_call().at_most(kMaxRows).defaults_to(0);
  Ranks ranks{op};
  Field<ScoringFunc> scoring_func =
      op.option<ScoringFunc>("scoring_func", "From logit to score").defaults_to(ScoringFunc::sigmoid);
  Size num_replicas =
      op.size("num_replicas", "Columns of to_physical_map; 0 without it").between(0, 1 << 16).defaults_to(0);
  Formula shared_slots = choose(use_shared_as_routed, num_shared_experts, 0);
  Formula slots = num_topk + shared_slots;
  Formula physical_experts = is_gate
                                 ? (num_routed_experts + shared_slots) * choose(num_replicas, num_replicas, 1)
                                 : num_routed_experts + choose(num_replicas, num_replicas - 1, shared_slots);
  Formula rank_experts = physical_experts / ranks.num_ep_ranks;

  Status status{op};
  Tensor logits = op.input("logits", "One for each expert", logits_dtype, {num_tokens, num_routed_experts})
                      .any_row_stride();
  // A trained bias is small beside the scores; a large one would send every token to the same experts.
  Tensor bias =
      op.input("bias", "Added for the ranking only", DType::f32, {num_routed_experts}).normal(0, 0.01);
  Tensor mask = op.input("mask", "False leaves a token unrouted", DType::boolean, {num_tokens}).optional();
  Tensor fix_routing_mask =
      op.input("fix_routing_mask", "True takes a token's experts from unmapped_topk_idx", mask)
          .optional()
          .integers(0, 2);
  Tensor to_physical_map = op.input("to_physical_map", "The physical ids of each expert's replicas",
                                    DType::i32, {num_routed_experts + shared_slots, num_replicas})
                               .when(!!num_replicas)
                               .integers(0, physical_experts);
  Tensor logical_count = op.input("logical_count", "Each expert's live replicas", DType::i32,
                                  {num_routed_experts + shared_slots})
                             .when(!!num_replicas)
                             .integers(1, num_replicas + 1);
  Tensor unmapped_topk_idx =
      op.inout("unmapped_topk_idx", "The experts before they are mapped", DType::i64, {num_tokens, num_topk})
          .any_row_stride()
          .optional()
          .integers(0, num_routed_experts);
  Tensor topk_idx = op.output("topk_idx", "Local ids or -1", DType::i64, {num_tokens, slots});
  Tensor topk_weights = op.output("topk_weights", "Their weights", DType::f32, {num_tokens, slots})
                            .within({.relative = 1e-5, .absolute = 1e-8});

 private:
  void check_groups(const Values& values) const;
  std::vector<i64> reference_choice(const Call& call, i64 token, std::vector<float> ranked,
                                    const TensorView& added) const;
  i64 reference_replica(const Call& call, i64 token, i64 expert) const;
};

}  // namespace cukiln::moe
