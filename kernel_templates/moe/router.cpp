#include "moe/router.hpp"

namespace cukiln::moe {

Routing::Routing(Operation& owner, bool as_gate) : op(owner), is_gate(as_gate) {
  if (is_gate) {
    bias.optional().usually_given();
    scoring_func.defaults_to(ScoringFunc::sqrtsoftplus).one_of({ScoringFunc::sqrtsoftplus});
    for (const Size& count : {ranks.num_ep_ranks, ranks.num_tp_ranks}) count.one_of({1});
  }

  op.couple_rows();
  ranks.num_ep_ranks.defaults_to(1), ranks.tp_rank.defaults_to(0), ranks.num_tp_ranks.defaults_to(1);
  mask.drawn([](const TensorView& view, const Call&, host::Random& random) {
    host::Random::fill(view, [&] { return random.uniform() < 0.9 ? 1 : 0; });
  });
}

void Routing::check_groups(const Values& values) const {
  const i64 experts = values[num_routed_experts];
  const i64 groups = values[num_groups];
  const i64 kept = values[num_topk_groups];
  op.require(kept <= groups && (kept > 0 || groups == 0), "num_topk_groups is ", kept, " with num_groups ",
             groups, "; expected from 1 to num_groups, or both 0");
  op.require(groups == 0 || experts % groups == 0, "num_groups is ", groups, "; expected a divisor of the ",
             experts, " experts");
  if (kept == groups) return;
  op.require(groups <= kWarp && experts / groups >= 2, "num_groups is ", groups,
             "; a group limit needs at most 32 groups, of two experts or more");
  op.require(values[num_topk] <= kept * (experts / groups), "num_topk is ", values[num_topk], "; the ", kept,
             " kept groups hold only ", kept * (experts / groups), " experts");
}

std::string Routing::type(const Values& values) const {
  const i64 experts = values[num_routed_experts];
  const i64 shared = shared_slots(values);
  op.require(values[num_topk] <= experts, "num_topk is ", values[num_topk], "; expected at most the ",
             experts, " experts");
  check_groups(values);
  op.require(slots(values) <= kWarp, "num_topk and the shared experts make ", slots(values),
             " slots; expected at most 32");
  op.require(!values[use_shared_as_routed] || shared >= 1, "use_shared_as_routed needs a shared expert");
  op.require(is_gate || values[num_replicas] == 0 || shared < values[num_replicas], "to_physical_map has ",
             values[num_replicas], " columns; expected more than the ", shared, " shared experts");
  op.require(rank_experts(values) >= 1, "num_ep_ranks is ", values[ranks.num_ep_ranks],
             "; expected at most the ", physical_experts(values), " experts");
  op.require(!values[fix_routing_mask.given()] || values[unmapped_topk_idx.given()],
             "fix_routing_mask needs unmapped_topk_idx");

  const bool is_limited = values[num_topk_groups] != values[num_groups];
  return device_type("cukiln::moe::Router", values[logits_dtype], experts, values[num_topk],
                     is_limited ? values[num_groups] : 1, is_limited ? values[num_topk_groups] : 1, shared,
                     "cukiln::moe::Scoring::" + scoring_func.info().text(to_bits(values[scoring_func])),
                     values[num_replicas], values[ranks.num_tp_ranks] == 1 ? 1 : rank_experts(values),
                     values[ranks.num_tp_ranks], values[mask.given()] || values[unmapped_topk_idx.given()],
                     is_gate);
}

i64 Routing::local_experts(const Values& values) const {
  if (values[ranks.num_tp_ranks] == 1) return physical_experts(values);
  const i64 run = std::max<i64>(rank_experts(values), 1);
  return ceil_div(physical_experts(values), run * values[ranks.num_tp_ranks]) * run;
}

RouterArguments Routing::arguments(const Call& call, const Launches& launches) const {
  return {
      .logits = call.data(logits),
      .logits_stride = call[logits].strides[0],
      .bias = call.data(bias),
      .mask = call.data(mask),
      .fix_routing_mask = call.data(fix_routing_mask),
      .to_physical_map = call.data(to_physical_map),
      .logical_count = call.data(logical_count),
      .unmapped_topk_idx = call.data(unmapped_topk_idx),
      .unmapped_stride = call[unmapped_topk_idx].strides[0],
      .topk_idx = call.data(topk_idx),
      .topk_weights = call.data(topk_weights),
      .faults = status.sink(call, launches),
      .scaling_factor = call.narrow(routed_scaling_factor),
      .ep_rank = call.narrow(ep_rank),
      .tp_rank = call.narrow(ranks.tp_rank),
  };
}

}  // namespace cukiln::moe
