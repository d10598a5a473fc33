#include "moe/router.hpp"
#include "moe/selection_reference.hpp"

namespace cukiln::moe {
namespace {

std::vector<float> scores_of(std::vector<float> row, ScoringFunc scoring) {
  const float largest = std::ranges::max(row);
  for (float& value : row) {
    if (scoring == ScoringFunc::sigmoid) value = 1 / (1 + std::exp(-value));
    if (scoring == ScoringFunc::sqrtsoftplus)
      value = std::sqrt(value > 20 ? value : std::log1p(std::exp(value)));
    if (scoring == ScoringFunc::softmax) value = std::exp(value - largest);
  }
  if (scoring != ScoringFunc::softmax) return row;
  const auto sum = static_cast<float>(std::accumulate(row.begin(), row.end(), 0.0));
  for (float& value : row) value /= sum;
  return row;
}

}  // namespace

std::vector<i64> Routing::reference_choice(const Call& call, i64 token, std::vector<float> ranked,
                                           const TensorView& added) const {
  const i64 experts = call[num_routed_experts];
  if (call.has(fix_routing_mask) && call.elements(fix_routing_mask).get(token) != 0) {
    std::vector<i64> fixed(call[num_topk]);
    for (std::size_t k = 0; k < fixed.size(); ++k) {
      fixed[k] = status.checked_index(call, call.elements(unmapped_topk_idx).raw<i64>(token, k), experts);
      if (fixed[k] < 0) status.report(call, bad_index);
    }
    return fixed;
  }
  for (i64 expert = 0; added && expert < experts; ++expert)
    ranked[expert] += host::Elements(added).get(expert);
  std::vector<i64> order = topk_order(ranked);
  if (call[num_topk_groups] != call[num_groups]) {
    std::vector<i64> kept = group_order(ranked, call[num_groups], 2);
    kept.resize(call[num_topk_groups]);
    const i64 group_size = experts / call[num_groups];
    std::erase_if(order, [&](i64 expert) { return std::ranges::count(kept, expert / group_size) == 0; });
  }
  order.resize(call[num_topk]);
  for (std::size_t k = 0; k < order.size() && call.has(unmapped_topk_idx); ++k) {
    call.elements(unmapped_topk_idx).raw<i64>(token, k) = order[k];
  }
  return order;
}

i64 Routing::reference_replica(const Call& call, i64 token, i64 expert) const {
  if (!call.has(to_physical_map) || expert < 0) return expert;
  const i64 live = call.elements(logical_count).raw<int>(expert);
  if (live < 1 || live > call[num_replicas]) {
    status.report(call, bad_index);
    return -1;
  }
  const i64 replica = (call[ep_rank] + 23333 * token) % live;
  return status.checked_index(call, call.elements(to_physical_map).raw<int>(expert, replica),
                              physical_experts(call));
}

std::vector<float> Routing::reference_token(const Call& call, i64 token, const TensorView& added) const {
  std::vector<float> row(call[num_routed_experts]);
  for (std::size_t expert = 0; expert < row.size(); ++expert) {
    row[expert] = call.elements(logits).get(token, expert);
    if (!std::isfinite(row[expert])) status.report(call, non_finite_logit);
  }
  std::vector<float> scores = scores_of(row, call[scoring_func]);
  const std::vector<i64> chosen =
      reference_choice(call, token, call[scoring_func] == ScoringFunc::softmax ? row : scores, added);
  const auto score_of = [&](i64 expert) { return expert < 0 ? 0 : scores[expert]; };
  std::vector<float> weights(chosen.size());
  std::ranges::transform(chosen, weights.begin(), score_of);
  const float sum = sum_of_weights(weights, is_gate);

  for (i64 slot = 0; slot < slots(call); ++slot) {
    const bool is_shared = slot >= call[num_topk];
    const i64 expert = is_shared ? call[num_routed_experts] + slot - call[num_topk] : chosen[slot];
    call.elements(topk_idx).raw<i64>(token, slot) =
        local_id(reference_replica(call, token, expert), rank_experts(call), call[ranks.tp_rank],
                 call[ranks.num_tp_ranks]);
    call.elements(topk_weights).raw<float>(token, slot) =
        is_shared ? 1 : score_of(expert) / sum * call.narrow(routed_scaling_factor);
  }
  return scores;
}

void Routing::reference(const Call& call, const std::function<void(i64 token)>& route) const {
  for (i64 token = 0; token < call[num_tokens]; ++token) {
    if (!call.has(mask) || call.elements(mask).get(token) != 0) {
      route ? route(token) : static_cast<void>(reference_token(call, token, call[bias]));
      continue;
    }
    for (i64 slot = 0; slot < slots(call); ++slot) {
      call.elements(topk_idx).set(-1, token, slot);
      call.elements(topk_weights).set(0, token, slot);
      if (call.has(unmapped_topk_idx) && slot < call[num_topk]) {
        call.elements(unmapped_topk_idx).set(-1, token, slot);
      }
    }
  }
}

}  // namespace cukiln::moe
