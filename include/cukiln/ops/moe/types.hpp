// Ids are i64 and positions i32; -1 stands for none.
#pragma once

#include <cstddef>
#include <cstdint>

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

enum class ScoringFunc { sigmoid, sqrtsoftplus, softmax };

enum class Layout {
  /// Each expert's rows follow the previous expert's: what a grouped GEMM reads.
  contiguous,
  /// Each expert owns P / E rows: what a masked GEMM reads.
  masked,
};

/// The capacity that holds any routing of this many slots in the contiguous layout.
constexpr std::int64_t max_fused_rows(std::int64_t slots, std::int64_t num_experts, std::int64_t alignment) {
  const std::int64_t used_experts = slots < num_experts ? slots : num_experts;
  return (slots + (alignment - 1) * used_experts) / alignment * alignment;
}

/// Enough workspace for any operation here but `layer` and `experts`, at any token count.
constexpr std::size_t workspace_bytes(std::int64_t num_experts) {
  return static_cast<std::size_t>(num_experts) * 1024;
}

}  // namespace cukiln::moe
