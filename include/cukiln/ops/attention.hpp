// Decode attention over a paged key and value cache. See docs/attention.md.
#pragma once

#include <cstdint>
#include <cukiln/ops.hpp>
#include <optional>

namespace cukiln::attention {

enum class KvLayout {
  NHD,  ///< (pages, page size, cache heads, head size)
  HND,  ///< (pages, cache heads, page size, head size)
};

/// In the dtype of q, or e4m3. The head size is 64, 128 or 256. Every stride but the last is free, on 16
/// bytes.
struct Cache {
  TensorView k_cache, v_cache;
  KvLayout kv_layout = KvLayout::NHD;
};

/// Each request's pages, in one of two forms. All are i32.
struct Pages {
  /// (batch + 1), (entries) and (batch): request b owns the indices from indptr[b] up to indptr[b + 1].
  TensorView indptr, indices, last_page_len;
  /// (batch, most pages) and (batch).
  TensorView block_tables, seq_lens;
};

struct Options {
  /// The queries of each request, which are its last tokens.
  std::int64_t q_len_per_req = 1;
  /// If false, a request's queries all see each other.
  bool causal = true;
  /// head size^-1/2 if absent.
  std::optional<double> sm_scale;
  /// The first two multiply the scores, and the last the result.
  double q_scale = 1, k_scale = 1, v_scale = 1;
  /// A query sees at most this many tokens before itself. -1 is no limit.
  std::int64_t window_left = -1;
  /// A score z becomes cap * tanh(z / cap). 0 is off.
  double logits_soft_cap = 0;
  /// Optional, f32, (query heads): one more score in each denominator.
  TensorView sinks;
  /// Cuts every request into pieces of this length, or not at all if 0, so that its result does not depend on
  /// the rest of the batch. If absent, cuts fall where they balance the SMs.
  std::optional<std::int64_t> piece_tokens;
};

struct Results {
  /// bf16 or f16, with the shape of q.
  TensorView out;
  /// Optional, f32, (batch * q_len_per_req, query heads): the base-2 logarithm of the denominator.
  TensorView lse;
};

/// The workspace that `paged_decode` needs for these arguments. Addresses are not used.
CUKILN_API std::size_t paged_decode_workspace_bytes(Runtime& runtime, Stream stream, const TensorView& q,
                                                    const Cache& cache, const Pages& pages,
                                                    const Options& options = {});

/// q is bf16 or f16, (batch * q_len_per_req, query heads, head size). Lengths and page numbers are read only
/// on the GPU, so a captured call follows their changes.
CUKILN_API void paged_decode(Runtime& runtime, Stream stream, const TensorView& q, const Cache& cache,
                             const Pages& pages, const Options& options, const Results& results,
                             Workspace workspace);

}  // namespace cukiln::attention
