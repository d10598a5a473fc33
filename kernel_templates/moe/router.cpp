#include "moe/router.hpp"

#include "moe/selection_reference.hpp"

namespace cukiln::moe {

void RouterOperation::infer(Call& call) const {
  const TensorView& given = call.ranked(logits, 2);
  call.set(num_tokens, given.shape[0]);
  call.set(num_routed_experts, given.shape[1]);
  call.set(logits_dtype, given.dtype);
  call.set(num_replicas, call.has(to_physical_map) ? call.ranked(to_physical_map, 2).shape[1] : 0);
  require(call[tp_rank] < call[num_tp_ranks], "tp_rank is ", call[tp_rank],
          "; expected less than num_tp_ranks, ", call[num_tp_ranks]);
}

void RouterOperation::layout(Layouts& layouts) const {
  const Extent tokens = layouts.extent(num_tokens);
  layouts.set(logits, layouts[logits_dtype], {tokens, layouts[num_routed_experts]}).any_row_stride();
  layouts.set(bias, DType::f32, {layouts[num_routed_experts]});
  if (layouts[has_mask]) layouts.set(mask, DType::boolean, {tokens});
  if (layouts[has_fix_routing_mask]) layouts.set(fix_routing_mask, DType::boolean, {tokens});
  if (layouts[num_replicas] != 0) {
    const std::int64_t experts = layouts[num_routed_experts] + shared_slots(layouts.values);
    layouts.set(to_physical_map, DType::i32, {experts, layouts[num_replicas]});
    layouts.set(logical_count, DType::i32, {experts});
  }
  if (layouts[has_unmapped_topk_idx]) {
    layouts.set(unmapped_topk_idx, DType::i64, {tokens, layouts[num_topk]}).any_row_stride();
  }
  layouts.set(topk_idx, DType::i64, {tokens, slots(layouts.values)});
  layouts.set(topk_weights, DType::f32, {tokens, slots(layouts.values)});
  lay_out_status(layouts);
}

void RouterOperation::check_groups(const Values& values) const {
  const std::int64_t experts = values[num_routed_experts];
  const std::int64_t groups = values[num_groups];
  const std::int64_t kept = values[num_topk_groups];
  require(kept <= groups && (kept > 0 || groups == 0), "num_topk_groups is ", kept, " with num_groups ",
          groups, "; expected from 1 to num_groups, or both 0");
  require(groups == 0 || experts % groups == 0, "num_groups is ", groups, "; expected a divisor of the ",
          experts, " experts");
  if (kept == groups) return;
  require(groups <= kWarp && experts / groups >= 2, "num_groups is ", groups,
          "; a group limit needs at most 32 groups, of two experts or more");
  require(values[num_topk] <= kept * (experts / groups), "num_topk is ", values[num_topk], "; the ", kept,
          " kept groups hold only ", kept * (experts / groups), " experts");
}

std::string RouterOperation::router_type(const Values& values) const {
  const std::int64_t experts = values[num_routed_experts];
  const std::int64_t shared = shared_slots(values);
  require(values[num_topk] <= experts, "num_topk is ", values[num_topk], "; expected at most the ", experts,
          " experts");
  check_groups(values);
  require(slots(values) <= kWarp, "num_topk and the shared experts make ", slots(values),
          " slots; expected at most 32");
  require(!values[use_shared_as_routed] || shared >= 1, "use_shared_as_routed needs a shared expert");
  require(values[num_replicas] == 0 || shared < values[num_replicas], "to_physical_map has ",
          values[num_replicas], " columns; expected more than the ", shared, " shared experts");
  require(rank_experts(values) >= 1, "num_ep_ranks is ", values[num_ep_ranks], "; expected at most the ",
          physical_experts(values), " experts");
  require(!values[has_fix_routing_mask] || values[has_unmapped_topk_idx],
          "fix_routing_mask needs unmapped_topk_idx");

  const bool is_limited = values[num_topk_groups] != values[num_groups];
  return concat(
      "cukiln::moe::Router<", device_type_of(values[logits_dtype]), ", ", experts, ", ", values[num_topk],
      ", ", is_limited ? values[num_groups] : 1, ", ", is_limited ? values[num_topk_groups] : 1, ", ", shared,
      ", cukiln::moe::Scoring::", scoring_func.info().text(to_bits(values[scoring_func])), ", ",
      values[num_replicas], ", ", values[num_tp_ranks] == 1 ? 1 : rank_experts(values), ", ",
      values[num_tp_ranks], values[has_mask] || values[has_unmapped_topk_idx] ? ", true>" : ", false>");
}

std::int64_t RouterOperation::local_experts(const Values& values) const {
  if (values[num_tp_ranks] == 1) return physical_experts(values);
  const std::int64_t run = std::max<std::int64_t>(rank_experts(values), 1);
  return ceil_div(physical_experts(values), run * values[num_tp_ranks]) * run;
}

RouterArguments RouterOperation::router_arguments(const Call& call, const Launches& launches) const {
  return {
      .logits = call[logits].data,
      .logits_stride = call[logits].strides[0],
      .bias = data_of<float>(call[bias]),
      .mask = data_of<std::uint8_t>(call[mask]),
      .fix_routing_mask = data_of<std::uint8_t>(call[fix_routing_mask]),
      .to_physical_map = data_of<int>(call[to_physical_map]),
      .logical_count = data_of<int>(call[logical_count]),
      .unmapped_topk_idx = data_of<std::int64_t>(call[unmapped_topk_idx]),
      .unmapped_stride = call[unmapped_topk_idx].strides[0],
      .topk_idx = data_of<std::int64_t>(call[topk_idx]),
      .topk_weights = data_of<float>(call[topk_weights]),
      .faults = faults_of(call, launches),
      .scaling_factor = static_cast<float>(call[routed_scaling_factor]),
      .ep_rank = static_cast<int>(call[ep_rank]),
      .tp_rank = static_cast<int>(call[tp_rank]),
  };
}

void RouterOperation::set_options(Call& call, const RouterOptions& options) const {
  call.set(num_topk, options.num_topk);
  call.set(num_topk_groups, options.num_topk_groups);
  call.set(num_groups, options.num_groups);
  call.set(use_shared_as_routed, options.use_shared_as_routed);
  call.set(num_shared_experts, options.num_shared_experts);
  call.set(routed_scaling_factor, options.routed_scaling_factor);
  call.set(ep_rank, options.ep_rank);
  call.set(num_ep_ranks, options.num_ep_ranks);
  call.set(tp_rank, options.tp_rank);
  call.set(num_tp_ranks, options.num_tp_ranks);
  call.set(scoring_func, options.scoring_func);
  call.set(mask, options.mask);
  call.set(fix_routing_mask, options.fix_routing_mask);
  call.set(to_physical_map, options.to_physical_map);
  call.set(logical_count, options.logical_count);
  call.set(unmapped_topk_idx, options.unmapped_topk_idx);
}

void RouterOperation::generate(const Call& call, host::Random& random) const {
  Operation::generate(call, random);
  // A trained bias is small beside the scores; a large one would send every token to the same experts.
  random.fill_normal(call[bias], 0, 0.01);
  host::Random::fill(call[mask], [&] { return random.uniform() < 0.9 ? 1 : 0; });
  random.fill_integers(call[fix_routing_mask], 0, 2);
  random.fill_integers(call[unmapped_topk_idx], 0, call[num_routed_experts]);
  random.fill_integers(call[to_physical_map], 0, physical_experts(call.values));
  random.fill_integers(call[logical_count], 1, call[num_replicas] + 1);
}

host::Tolerance RouterOperation::tolerance(const Values& /*values*/, const TensorInfo& tensor) const {
  if (tensor.index != topk_weights.index()) return {};
  return {.relative = 1e-5, .absolute = 1e-8};
}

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

std::vector<std::int64_t> RouterOperation::reference_choice(const Call& call, std::int64_t token,
                                                            std::vector<float> ranked) const {
  const std::int64_t experts = call[num_routed_experts];
  if (call.has(fix_routing_mask) && host::Elements(call[fix_routing_mask]).get(token) != 0) {
    std::vector<std::int64_t> fixed(call[num_topk]);
    for (std::size_t k = 0; k < fixed.size(); ++k) {
      fixed[k] =
          checked_index(call, host::Elements(call[unmapped_topk_idx]).raw<std::int64_t>(token, k), experts);
      if (fixed[k] < 0) report(call, bad_index);
    }
    return fixed;
  }
  for (std::int64_t expert = 0; expert < experts; ++expert)
    ranked[expert] += host::Elements(call[bias]).get(expert);
  std::vector<std::int64_t> order = topk_order(ranked);
  if (call[num_topk_groups] != call[num_groups]) {
    std::vector<std::int64_t> kept = group_order(ranked, call[num_groups], 2);
    kept.resize(call[num_topk_groups]);
    const std::int64_t group_size = experts / call[num_groups];
    std::erase_if(order,
                  [&](std::int64_t expert) { return std::ranges::count(kept, expert / group_size) == 0; });
  }
  order.resize(call[num_topk]);
  for (std::size_t k = 0; k < order.size() && call.has(unmapped_topk_idx); ++k) {
    host::Elements(call[unmapped_topk_idx]).raw<std::int64_t>(token, k) = order[k];
  }
  return order;
}

std::int64_t RouterOperation::reference_replica(const Call& call, std::int64_t token,
                                                std::int64_t expert) const {
  if (!call.has(to_physical_map) || expert < 0) return expert;
  const std::int64_t live = host::Elements(call[logical_count]).raw<int>(expert);
  if (live < 1 || live > call[num_replicas]) {
    report(call, bad_index);
    return -1;
  }
  const std::int64_t replica = (call[ep_rank] + 23333 * token) % live;
  return checked_index(call, host::Elements(call[to_physical_map]).raw<int>(expert, replica),
                       physical_experts(call.values));
}

void RouterOperation::reference_token(const Call& call, std::int64_t token) const {
  std::vector<float> row(call[num_routed_experts]);
  for (std::size_t expert = 0; expert < row.size(); ++expert) {
    row[expert] = host::Elements(call[logits]).get(token, expert);
    if (!std::isfinite(row[expert])) report(call, non_finite_logit);
  }
  const std::vector<float> scores = scores_of(row, call[scoring_func]);
  const std::vector<std::int64_t> chosen =
      reference_choice(call, token, call[scoring_func] == ScoringFunc::softmax ? row : scores);
  const auto score_of = [&](std::int64_t expert) { return expert < 0 ? 0 : scores[expert]; };
  float sum = 1e-20F;
  for (const std::int64_t expert : chosen) sum += score_of(expert);

  for (std::int64_t slot = 0; slot < slots(call.values); ++slot) {
    const bool is_shared = slot >= call[num_topk];
    const std::int64_t expert = is_shared ? call[num_routed_experts] + slot - call[num_topk] : chosen[slot];
    host::Elements(call[topk_idx]).raw<std::int64_t>(token, slot) = local_id(
        reference_replica(call, token, expert), rank_experts(call.values), call[tp_rank], call[num_tp_ranks]);
    host::Elements(call[topk_weights]).raw<float>(token, slot) =
        is_shared ? 1 : score_of(expert) / sum * static_cast<float>(call[routed_scaling_factor]);
  }
}

void RouterOperation::reference(const Call& call) const {
  for (std::int64_t token = 0; token < call[num_tokens]; ++token) {
    if (!call.has(mask) || host::Elements(call[mask]).get(token) != 0) {
      reference_token(call, token);
      continue;
    }
    for (std::int64_t slot = 0; slot < slots(call.values); ++slot) {
      host::Elements(call[topk_idx]).set(-1, token, slot);
      host::Elements(call[topk_weights]).set(0, token, slot);
      if (call.has(unmapped_topk_idx) && slot < call[num_topk]) {
        host::Elements(call[unmapped_topk_idx]).set(-1, token, slot);
      }
    }
  }
}

}  // namespace cukiln::moe
