#include "delta/fwd/split.hpp"

#include <algorithm>
#include <cukiln/operation/formula.hpp>

#include "delta/arguments.cuh"

namespace cukiln::delta {

using kit::ceil_div, kit::round_up;
namespace {

/// Where pieces begin changes the rounding, so it must not depend on the SMs of the card or of the budget.
constexpr std::int64_t kNominalBlocks = 128;
constexpr std::int64_t kMostPieces = 64;
/// The states of the pieces take at most this much for each channel of v.
constexpr double kWorkspaceBytesPerValue = 3.3;

// Times, with a chunk of one block's output pass as the unit.
constexpr double kPairedChunkTime = 0.58;
/// A scalar gate leaves a pair less preparation to share.
constexpr double kPairedScalarChunkTime = 0.65;
constexpr double kSummaryChunkTime = 0.85;
constexpr double kSegmentStartTime = 5;
constexpr double kChainStepTime = 2;
constexpr double kExtraLaunchesTime = 8;

/// Trying windows takes two more launches, which only long pieces can win back.
std::int64_t window_for(const Workload& workload, std::int64_t piece_tokens) {
  if (!workload.tries_windows || piece_tokens < 512) return 0;
  // Around zero, a softplus gate decays a third as fast as one that is bounded by -5.
  const std::int64_t least_chunks = workload.has_lower_bound ? 3 : 6;
  return std::max(piece_tokens / 16 / kChunkTokens, least_chunks) * kChunkTokens;
}

/// As if each row of the batch were one sequence, which is when a split matters most, and no head forgot.
double expected_time(const Workload& workload, std::int64_t pieces) {
  const std::int64_t heads = workload.rows * workload.value_heads;
  const auto pass = [&](std::int64_t items_per_head, std::int64_t tokens, double chunk_time) {
    return static_cast<double>(ceil_div(items_per_head * heads, kNominalBlocks)) *
           (static_cast<double>(ceil_div(tokens, kChunkTokens)) * chunk_time + kSegmentStartTime);
  };
  const std::int64_t tokens = ceil_div(workload.tokens, pieces), window = window_for(workload, tokens);
  const bool is_paired = workload.can_pair && 2 * pieces * heads <= kNominalBlocks;
  const double paired_time = workload.has_scalar_gate ? kPairedScalarChunkTime : kPairedChunkTime;
  const double outputs = pass(pieces, tokens, is_paired ? paired_time : 1);
  if (pieces == 1) return outputs;
  return outputs + pass(2 * (pieces - 1), tokens, kSummaryChunkTime) +
         kChainStepTime * static_cast<double>(pieces) + kExtraLaunchesTime * (window == 0 ? 1 : 2);
}

}  // namespace

Split split_into(const Workload& workload, std::int64_t piece_tokens) {
  if (piece_tokens == 0 || workload.tokens <= 2 * piece_tokens || workload.sequences == 0) return {};
  const std::int64_t long_sequences_per_row =
      std::min(workload.sequences / workload.rows, workload.tokens / (2 * piece_tokens + 1));
  const std::int64_t pieces_per_row =
      (workload.tokens + long_sequences_per_row * (piece_tokens - 1)) / piece_tokens;
  return {piece_tokens, workload.rows * pieces_per_row, workload.rows * long_sequences_per_row,
          window_for(workload, piece_tokens)};
}

Split choose_split(const Workload& workload) {
  if (2 * workload.rows * workload.value_heads > kNominalBlocks) return {};
  const std::int64_t values = workload.rows * workload.tokens * workload.value_heads * workload.head_size;
  const double budget = kWorkspaceBytesPerValue * static_cast<double>(values);
  Split best;
  double best_time = expected_time(workload, 1);
  for (std::int64_t pieces = 3; pieces <= kMostPieces; ++pieces) {
    const Split split = split_into(workload, ceil_div(workload.tokens, pieces * kChunkTokens) * kChunkTokens);
    if (split.max_pieces == 0 || static_cast<double>(piece_state_bytes(workload, split)) > budget) break;
    const double time = expected_time(workload, pieces);
    if (time < best_time) {
      best = split;
      best_time = time;
    }
  }
  return best;
}

std::int64_t piece_state_bytes(const Workload& workload, const Split& split) {
  constexpr std::int64_t kBytesPerPairOfFloats = 8;
  return split.max_pieces * workload.value_heads * workload.head_size * workload.head_size *
         kBytesPerPairOfFloats;
}

}  // namespace cukiln::delta
