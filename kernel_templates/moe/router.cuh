// The router of one token, run by one warp: scores, group-limited top-k, weights, replicas and rank filter.
#pragma once

#include <cukiln/device/prefetch.cuh>
#include <cukiln/device/reduce.cuh>
#include "common/silu.cuh"
#include "common/square_roots.cuh"
#include "moe/random_route.cuh"
#include "moe/select.cuh"
#include "moe/weights.cuh"

namespace cukiln::moe {

enum class Scoring { sigmoid, sqrtsoftplus, softmax };

/// Without a group limit `kGroups` is 1, and without a replica map `kReplicas` is 0. `kHasTokenOptions` says
/// that a mask or `unmapped_topk_idx` is given. With `kIsGate` the arguments are `GateArguments`.
template <class Logit, int kExperts, int kTopk, int kGroups, int kKeptGroups, int kShared, Scoring kScoring,
          int kReplicas, int kRankExperts, int kTpRanks, bool kHasTokenOptions, bool kIsGate = false>
struct Router {
  static constexpr int kSlots = kTopk + kShared;

  /// The replica tables are read last, one after the other. This starts them on their way from memory.
  static CUKILN_DEVICE void prefetch_tables(const RouterArguments& arguments) {
    constexpr int kPerSector = 8;
    const i64 stride = i64{gridDim.x} * blockDim.x * kPerSector;
#pragma unroll 1
    for (i64 i = global_thread_index() * kPerSector; i < (kExperts + kShared) * kReplicas; i += stride) {
      if (i < kExperts + kShared) prefetch_to_l2(arguments.logical_count + i);
      prefetch_to_l2(arguments.to_physical_map + i);
    }
  }

  /// Returns the local id of slot `lane`, or -1. With `writes`, stores the token's results.
  template <class Arguments>
  static CUKILN_DEVICE int route(const Arguments& arguments, i64 token, bool writes) {
    const int lane = lane_index();
    // All the loads come first, to share one trip to memory.
    const auto given =
        Row::read(static_cast<const Logit*>(arguments.logits) + token * arguments.logits_stride);
    Values bias = arguments.bias == nullptr ? Values{} : Row::read(arguments.bias);
    bool is_random = false;
    if constexpr (kIsGate) {
      is_random = arguments.force_random != nullptr && arguments.force_random[token] != 0;
      if (arguments.image_bias != nullptr) {
        const Values image_bias = Row::read(arguments.image_bias);
        if (arguments.image_token_mask[token] != 0) bias = image_bias;
      }
    }
    i64* const unmapped = arguments.unmapped_topk_idx + token * arguments.unmapped_stride + lane;
    const bool may_be_fixed = kHasTokenOptions && arguments.fix_routing_mask != nullptr;
    const u8 routed = kHasTokenOptions && arguments.mask != nullptr ? arguments.mask[token] : 1;
    const u8 fixed = may_be_fixed ? arguments.fix_routing_mask[token] : 0;
    const i64 fixed_expert = may_be_fixed && lane < kTopk ? *unmapped : 0;

    const Values logits = widen(given);
    if constexpr (kIsGate) {
      if (is_random && routed) {
        if (arguments.scores != nullptr) Row::write(arguments.scores + token * kExperts, Values{});
        if (kHasTokenOptions && arguments.unmapped_topk_idx != nullptr && lane < kTopk) *unmapped = -1;
        return route_at_random<kExperts + kShared, kReplicas, kSlots>(arguments, token);
      }
    }
    const Scores scores = score(logits);
    if constexpr (kIsGate) {
      if (arguments.scores != nullptr)
        Row::write(arguments.scores + token * kExperts, routed ? scores.values : Values{});
    }
    int expert = choose(kScoring == Scoring::softmax ? logits : scores.values, bias);
    Trouble trouble = Trouble::none;
    if (may_be_fixed && fixed) {
      expert = fixed_expert >= 0 && fixed_expert < kExperts ? fixed_expert : -1;
      if (expert < 0) trouble = fixed_expert < 0 ? Trouble::odd_padding : Trouble::bad_index;
    }
    if (lane >= kTopk) expert = lane < kSlots ? kExperts + lane - kTopk : -1;
    const int physical = replica_of(arguments, token, expert, trouble);
    const float weight = weigh(scores, expert, arguments.scaling_factor);
    const int id = routed ? local_id<kRankExperts, kTpRanks>(physical, arguments.tp_rank) : -1;
    if (!writes) return id;

    if (lane < kSlots) {
      arguments.topk_idx[token * kSlots + lane] = id;
      arguments.topk_weights[token * kSlots + lane] = !routed ? 0.0f : lane < kTopk ? weight : 1.0f;
    }
    if (kHasTokenOptions && arguments.unmapped_topk_idx != nullptr && lane < kTopk && !(routed && fixed)) {
      *unmapped = routed ? expert : -1;
    }
    if (trouble != Trouble::none && routed)
      report_or_set(arguments.faults, FaultCause::bad_index, trouble == Trouble::odd_padding);
    if (is_callers_status(arguments.faults) && routed) {
      bool is_finite = true;
#pragma unroll
      for (int i = 0; i < Row::kRun; ++i) is_finite &= isfinite(logits[i]);
      if (!is_finite) set_status(arguments.faults, kStatusNonFiniteLogit);
    }
    return id;
  }

 private:
  using Row = WarpRow<kExperts, kGroups>;
  using Values = Vector<float, Row::kRun>;

  enum class Trouble { none, odd_padding, bad_index };

  struct Scores {
    Values values;
    /// Softmax divides only the chosen scores, by this.
    float divisor;
  };

  static CUKILN_DEVICE Scores score(const Values& logits) {
    if constexpr (kScoring == Scoring::sigmoid) return {activations_of(logits).sigmoid, 0};
    Scores scores{logits, 0};
    float largest = minus_infinity();
    if constexpr (kScoring == Scoring::softmax) {
#pragma unroll
      for (int i = 0; i < Row::kRun; ++i) largest = Row::holds(i) ? fmaxf(largest, logits[i]) : largest;
      largest = reduce_lanes(largest, Max{});
    }
#pragma unroll
    for (int i = 0; i < Row::kRun; ++i) {
      const float logit = logits[i];
      if constexpr (kScoring == Scoring::sqrtsoftplus) {
        const float softplus = log1pf(expf(logit));
        scores.values[i] = logit > 20.0f ? logit : softplus;
      } else {
        scores.values[i] = Row::holds(i) ? expf(__fsub_rn(logit, largest)) : 0.0f;
        scores.divisor = __fadd_rn(scores.divisor, scores.values[i]);
      }
    }
    if constexpr (kScoring == Scoring::sqrtsoftplus) scores.values = square_roots(scores.values);
    if constexpr (kScoring == Scoring::softmax) scores.divisor = reduce_lanes(scores.divisor, Sum{});
    return scores;
  }

  static CUKILN_DEVICE int choose(const Values& ranked, const Values& bias) {
    Vector<u32, Row::kRun> keys;
#pragma unroll
    for (int i = 0; i < Row::kRun; ++i)
      keys[i] = Row::holds(i) ? order_key(__fadd_rn(ranked[i], bias[i])) : kNoKey;
    auto sorted = sorted_keys(keys);
    if constexpr (kGroups > 1) {
      TopTwo top{nan_to_lowest(value_of_key(sorted[0]))};
      if constexpr (Row::kRun > 1) top.second = nan_to_lowest(value_of_key(sorted[1]));
      top.merge_lanes<Row::kGroupLanes>();
      if (group_rank<kGroups, Row::kGroupLanes>(top.sum()) >= kKeptGroups) sorted[0] = kNoKey;
    }
    return select_best<Row, kTopk>(keys, sorted).expert;
  }

  /// The weight of this lane's slot. A slot without an expert has score zero.
  static CUKILN_DEVICE float weigh(const Scores& scores, int expert, float scaling_factor) {
    // Idle lanes take expert 0, since a zero would send the whole warp down the slow path of division.
    float chosen = Row::fetch(scores.values, lane_index() < kTopk ? max(expert, 0) : 0);
    if constexpr (kScoring == Scoring::softmax) chosen = __fdiv_rn(chosen, scores.divisor);
    if (lane_index() < kTopk && expert < 0) chosen = 0;
    const float sum = sum_of_weights<kIsGate>(from_lanes<kTopk>(chosen));
    return __fmul_rn(__fdiv_rn(chosen, sum), scaling_factor);
  }

  static CUKILN_DEVICE int replica_of(const RouterArguments& arguments, i64 token, int expert,
                                      Trouble& trouble) {
    if (kReplicas == 0 || expert < 0) return expert;
    const int live = arguments.logical_count[expert];
    if (live >= 1 && live <= kReplicas) {
      const u64 turn = arguments.ep_rank + 23333 * u64(token);
      const int physical = arguments.to_physical_map[expert * kReplicas + turn % u32(live)];
      if (physical >= -1 &&
          physical < (kIsGate ? (kExperts + kShared) * kReplicas : kExperts + kReplicas - 1))
        return physical;
      trouble = physical < 0 ? Trouble::odd_padding : Trouble::bad_index;
    } else {
      trouble = Trouble::bad_index;
    }
    return -1;
  }
};

}  // namespace cukiln::moe
