// Mixture-of-experts gating and routing. docs/moe.md defines each operation.
//
// Ids are i64 and positions i32; -1 stands for none. T counts tokens, K slots of a token, E experts, H
// columns and P rows of the expert-major ("fused") buffer.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cukiln/ops.hpp>
#include <functional>

namespace cukiln::moe {

/// The bits of a status word: an optional i32 tensor of one element, which the caller zeroes.
enum StatusBit : int {
  /// An id or position was out of range, and its slot was dropped.
  bad_index = 1,
  /// The experts' rows did not fit, and the slots past the end were dropped.
  over_capacity = 2,
  /// A routed token had a NaN or infinite logit.
  non_finite_logit = 4,
};

/// The `num_topk` best columns of each row of `scores` (T, E), best first.
CUKILN_API void topk_gate(Runtime& runtime, Stream stream, const TensorView& scores, std::int64_t num_topk,
                          const TensorView& topk_idx);

/// The best groups of `scores` (T, groups, group size), by the sum of a group's `num_topk_sum` largest.
CUKILN_API void topk_sum_and_topk_group_idx(Runtime& runtime, Stream stream, const TensorView& scores,
                                            std::int64_t num_topk_sum, std::int64_t num_topk_groups,
                                            const TensorView& topk_group_idx);

enum class ScoringFunc { sigmoid, sqrtsoftplus, softmax };

struct RouterOptions {
  std::int64_t num_topk = 8;
  /// Experts come from the best `num_topk_groups` of `num_groups` groups. Equal values lift the limit.
  std::int64_t num_topk_groups = 0;
  std::int64_t num_groups = 0;
  /// Appends a slot of weight 1 for each shared expert, whose ids follow the routed experts'.
  bool use_shared_as_routed = false;
  std::int64_t num_shared_experts = 0;
  double routed_scaling_factor = 1;
  std::int64_t ep_rank = 0;
  std::int64_t num_ep_ranks = 1;
  std::int64_t tp_rank = 0;
  std::int64_t num_tp_ranks = 1;
  ScoringFunc scoring_func = ScoringFunc::sigmoid;

  /// Bool (T): false leaves a token unrouted.
  TensorView mask;
  /// Bool (T): true takes a token's experts from `unmapped_topk_idx`.
  TensorView fix_routing_mask;
  /// I32 (E + shared, replicas) and (E + shared): each expert's physical ids, and how many are live.
  TensorView to_physical_map;
  TensorView logical_count;
  /// I64 (T, K), read and written: the experts before they are mapped.
  TensorView unmapped_topk_idx;
};

/// The whole router: from `logits` (T, E) and `bias` (E) to ids and f32 weights, (T, K + shared).
CUKILN_API void top2_sum_gate(Runtime& runtime, Stream stream, const TensorView& logits,
                              const TensorView& bias, const RouterOptions& options,
                              const TensorView& topk_idx, const TensorView& topk_weights,
                              const TensorView& status = {});

enum class Layout {
  /// Each expert's rows follow the previous expert's: what a grouped GEMM reads.
  contiguous,
  /// Each expert owns P / E rows: what a masked GEMM reads.
  masked,
};

/// The maps of an expert-major buffer, all i32. The length of the first three is its capacity, P.
struct FusedMaps {
  TensorView pos_to_expert;          ///< (P)
  TensorView pos_to_token;           ///< (P)
  TensorView pos_to_token_topk;      ///< (P)
  TensorView token_topk_to_pos;      ///< (T, K)
  TensorView expert_start;           ///< (E)
  TensorView expert_end;             ///< (E), padding included
  TensorView num_tokens_per_expert;  ///< (E), padding included
};

/// The capacity that holds any routing of this many slots in the contiguous layout.
constexpr std::int64_t max_fused_rows(std::int64_t slots, std::int64_t num_experts, std::int64_t alignment) {
  const std::int64_t used_experts = slots < num_experts ? slots : num_experts;
  return (slots + (alignment - 1) * used_experts) / alignment * alignment;
}

/// Enough workspace for any operation here, at any token count.
constexpr std::size_t workspace_bytes(std::int64_t num_experts) {
  return static_cast<std::size_t>(num_experts) * 1024;
}

struct MappingOptions {
  std::int64_t num_experts = 0;
  /// Each expert's rows are padded to a multiple of this.
  std::int64_t alignment = 1;
  Layout layout = Layout::contiguous;
  /// I32 (E), such as pinned host memory: also receives `num_tokens_per_expert`, which saves a copy.
  TensorView host_counts;
};

/// Gives device memory of this many bytes, on 16 bytes.
using Allocate = std::function<void*(std::size_t bytes)>;

/// Maps of `capacity` rows for a call with these arguments, of which only the shapes are read.
CUKILN_API FusedMaps allocate_fused_maps(const TensorView& topk_idx, const MappingOptions& options,
                                         std::int64_t capacity, const Allocate& allocate);

/// Gives each valid slot of `topk_idx` a row, in ascending flat index within its expert.
CUKILN_API void get_fused_mapping(Runtime& runtime, Stream stream, const TensorView& topk_idx,
                                  const MappingOptions& options, const FusedMaps& maps, Workspace workspace,
                                  const TensorView& status = {});

/// Copies each row of `x` (T, H) to its rows of `out` (P, H), and zeroes those whose expert is negative.
CUKILN_API void expand_to_fused(Runtime& runtime, Stream stream, const TensorView& x,
                                const TensorView& token_topk_to_pos, const TensorView& pos_to_expert,
                                const TensorView& out, const TensorView& status = {});

struct ExpandOptions {
  /// Columns that share a scale.
  std::int64_t num_per_channels = 128;
  bool use_tma_aligned_col_major_sf = false;
};

/// `expand_to_fused` for quantised rows, whose scales travel with them.
CUKILN_API void expand_to_fused_with_sf(Runtime& runtime, Stream stream, const TensorView& x,
                                        const TensorView& x_sf, const TensorView& token_topk_to_pos,
                                        const TensorView& pos_to_expert, const ExpandOptions& options,
                                        const TensorView& out, const TensorView& out_sf,
                                        const TensorView& status = {});

/// Optional f32 factors.
struct ReduceOptions {
  /// (T, K), for each slot.
  TensorView topk_weights;
  /// (P), for each row.
  TensorView x_sf;
  /// (1), for an e4m3 result.
  TensorView sf;
};

/// Sums each token's rows of `x` (P, H) into `out` (T, H), which has the dtype of `x` or e4m3.
CUKILN_API void reduce_fused(Runtime& runtime, Stream stream, const TensorView& x,
                             const TensorView& token_topk_to_pos, const ReduceOptions& options,
                             const TensorView& out, const TensorView& status = {});

/// How often each id occurs, as i32 (num_groups).
CUKILN_API void group_count(Runtime& runtime, Stream stream, const TensorView& group_idx,
                            std::int64_t num_groups, const TensorView& out, Workspace workspace,
                            const TensorView& status = {});

/// Each expert's count times E / (T * num_aux_topk), as f32 (E).
CUKILN_API void aux_fi(Runtime& runtime, Stream stream, const TensorView& topk_idx, std::int64_t num_experts,
                       std::int64_t num_aux_topk, const TensorView& out, Workspace workspace,
                       const TensorView& status = {});

/// Replaces with -1 each id that occurs further left in its row.
CUKILN_API void inplace_unique_group_indices(Runtime& runtime, Stream stream, const TensorView& group_indices,
                                             std::int64_t num_groups, const TensorView& status = {});

struct RankOptions {
  /// Experts on all ranks.
  std::int64_t n = 0;
  std::int64_t num_ep_ranks = 1;
  std::int64_t tp_rank = 0;
  std::int64_t num_tp_ranks = 1;
};

/// Keeps the ids that one tensor-parallel rank owns, and renumbers them densely.
CUKILN_API void mask_indices_by_tp(Runtime& runtime, Stream stream, const TensorView& indices,
                                   const RankOptions& options, const TensorView& masked_indices);

/// Divides each row of `topk_weights` by its sum.
CUKILN_API void normalize_weight(Runtime& runtime, Stream stream, const TensorView& topk_weights,
                                 const TensorView& denominator, const TensorView& normalized_weights);

struct RouteAndExpandOptions {
  RouterOptions router;
  std::int64_t alignment = 1;
  Layout layout = Layout::contiguous;
  /// These four are as in quant::per_token_cast.
  std::int64_t num_per_channels = 128;
  bool use_tma_aligned_col_major_sf = false;
  bool round_sf = false;
  bool use_packed_ue8m0 = false;
  /// False leaves the padding rows of `out` and `out_sf` unwritten, which the GEMMs allow.
  bool zero_padding = true;
};

struct RoutedTokens {
  TensorView topk_idx;
  TensorView topk_weights;
  FusedMaps maps;
  /// E4m3 (P, H), and its scales.
  TensorView out;
  TensorView out_sf;
};

/// The results of a call with these arguments, of which only the shapes are read, with `capacity` rows.
CUKILN_API RoutedTokens allocate_routed_tokens(const TensorView& x, const TensorView& logits,
                                               const RouteAndExpandOptions& options, std::int64_t capacity,
                                               const Allocate& allocate);

/// `top2_sum_gate`, `get_fused_mapping`, `quant::per_token_cast` and `expand_to_fused_with_sf`, with the same
/// results, in one to three launches.
CUKILN_API void route_and_expand(Runtime& runtime, Stream stream, const TensorView& x,
                                 const TensorView& logits, const TensorView& bias,
                                 const RouteAndExpandOptions& options, const RoutedTokens& routed,
                                 Workspace workspace, const TensorView& status = {});

}  // namespace cukiln::moe
