// The router's tensors and options, which top2_sum_gate and route_and_expand share.
#pragma once

#include "moe/moe_operation.hpp"

namespace cukiln::moe {

class RouterOperation : public ReportingOperation {
 public:
  TensorField logits = input("logits", "(num_tokens, num_routed_experts)");
  TensorField bias = input("bias", "Added for the ranking only, f32 (num_routed_experts)");
  TensorField mask = input("mask", "False leaves a token unrouted, bool (num_tokens)").optional();
  TensorField fix_routing_mask =
      input("fix_routing_mask", "True takes a token's experts from unmapped_topk_idx").optional();
  TensorField to_physical_map =
      input("to_physical_map", "The physical ids of each expert's replicas").optional();
  TensorField logical_count = input("logical_count", "Each expert's live replicas").optional();
  TensorField unmapped_topk_idx =
      inout("unmapped_topk_idx", "The experts before they are mapped, i64 (num_tokens, num_topk)").optional();
  TensorField topk_idx = output("topk_idx", "Local ids or -1, i64 (num_tokens, slots)");
  TensorField topk_weights = output("topk_weights", "f32 (num_tokens, slots)");

  Size num_tokens = count("num_tokens", "Rows of logits").usual(32);
  Size num_routed_experts = size("num_routed_experts", "Columns of logits").at_most(kMaxExperts).usual(256);
  Field<DType> logits_dtype = inferred<DType>("logits_dtype", "The dtype of logits")
                                  .one_of({DType::f32, DType::bf16})
                                  .defaults_to(DType::f32);
  Size num_topk = option<std::int64_t>("num_topk", "Experts to pick").at_least(1).at_most(kWarp).usual(8);
  Size num_topk_groups = option<std::int64_t>("num_topk_groups", "Groups to pick from").defaults_to(0);
  Size num_groups = option<std::int64_t>("num_groups", "Groups of experts; 0 for none").defaults_to(0);
  Field<bool> use_shared_as_routed = flag("use_shared_as_routed", "Append a slot for each shared expert");
  Size num_shared_experts =
      option<std::int64_t>("num_shared_experts", "Shared experts").at_most(kMaxExperts).defaults_to(0);
  Field<double> routed_scaling_factor =
      option<double>("routed_scaling_factor", "What a token's weights sum to").defaults_to(1);
  Size ep_rank = option<std::int64_t>("ep_rank", "Offsets the choice of replica")
                     .per_call()
                     .at_most(kMaxRows)
                     .defaults_to(0);
  Size num_ep_ranks =
      option<std::int64_t>("num_ep_ranks", "Expert-parallel ranks").at_least(1).defaults_to(1);
  Size tp_rank = option<std::int64_t>("tp_rank", "The rank whose experts are kept").per_call().defaults_to(0);
  Size num_tp_ranks = option<std::int64_t>("num_tp_ranks", "Tensor-parallel ranks")
                          .at_least(1)
                          .at_most(1 << 16)
                          .defaults_to(1);
  Field<ScoringFunc> scoring_func =
      option<ScoringFunc>("scoring_func", "From logit to score", {"sigmoid", "sqrtsoftplus", "softmax"})
          .defaults_to(ScoringFunc::sigmoid);
  Size num_replicas = inferred<std::int64_t>("num_replicas", "Columns of to_physical_map; 0 without it")
                          .at_most(1 << 16)
                          .defaults_to(0);
  Field<bool> has_mask = presence("has_mask", mask);
  Field<bool> has_fix_routing_mask = presence("has_fix_routing_mask", fix_routing_mask);
  Field<bool> has_unmapped_topk_idx = presence("has_unmapped_topk_idx", unmapped_topk_idx);

  void infer(Call& call) const override;
  void layout(Layouts& layouts) const override;
  void generate(const Call& call, host::Random& random) const override;
  void reference(const Call& call) const override;
  host::Tolerance tolerance(const Values& values, const TensorInfo& tensor) const override;

  void set_options(Call& call, const RouterOptions& options) const;

 protected:
  static constexpr std::int64_t kRouterThreads = 128;

  using ReportingOperation::ReportingOperation;

  std::int64_t shared_slots(const Values& values) const {
    return values[use_shared_as_routed] ? values[num_shared_experts] : 0;
  }
  std::int64_t slots(const Values& values) const { return values[num_topk] + shared_slots(values); }
  /// One more than the largest id that any rank's router can give.
  std::int64_t local_experts(const Values& values) const;

  /// Checks the options, and names the device's `Router` for them.
  std::string router_type(const Values& values) const;
  RouterArguments router_arguments(const Call& call, const Launches& launches) const;

 private:
  std::int64_t physical_experts(const Values& values) const {
    return values[num_routed_experts] +
           (values[num_replicas] != 0 ? values[num_replicas] - 1 : shared_slots(values));
  }
  std::int64_t rank_experts(const Values& values) const {
    return physical_experts(values) / values[num_ep_ranks];
  }

  void check_groups(const Values& values) const;
  std::vector<std::int64_t> reference_choice(const Call& call, std::int64_t token,
                                             std::vector<float> ranked) const;
  std::int64_t reference_replica(const Call& call, std::int64_t token, std::int64_t expert) const;
  void reference_token(const Call& call, std::int64_t token) const;
};

}  // namespace cukiln::moe
