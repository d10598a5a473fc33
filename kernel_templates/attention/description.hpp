// The tensors and fields of attention.paged_decode.
#pragma once

#include <cmath>
#include <cukiln/detail/dispatch.hpp>
#include <cukiln/ops/attention.hpp>
#include <utility>

#include "attention/problem.cuh"

namespace cukiln::attention {

class PagedDecode final : public detail::Operation {
 public:
  using Size = detail::Field<std::int64_t>;
  using Real = detail::Field<double>;
  using Flag = detail::Field<bool>;
  using Type = detail::Field<DType>;
  using Tensor = detail::TensorField;

  PagedDecode()
      : Operation("attention.paged_decode", "Attention of each request's last tokens over a paged cache") {
    couple_rows();
  }

  Tensor q = input("q", "Queries: (batch_size * q_len_per_req, num_qo_heads, head_dim)");
  Tensor k_cache = input("k_cache", "Pages of keys, as kv_layout says");
  Tensor v_cache = input("v_cache", "Pages of values");
  Tensor indptr = input("indptr", "Where each request's run of indices starts").optional();
  Tensor indices = input("indices", "Page numbers").optional();
  Tensor last_page_len = input("last_page_len", "Tokens in each request's last page").optional();
  Tensor block_tables =
      input("block_tables", "In place of those three: a row of page numbers for each request").optional();
  Tensor seq_lens = input("seq_lens", "With block_tables, the tokens of each request").optional();
  Tensor sinks = input("sinks", "One more score in each head's denominator").optional();
  Tensor out = output("out", "The shape of q");
  Tensor lse = output("lse", "The base-2 logarithm of each denominator").optional();

  Size batch_size = count("batch_size", "Requests").at_most(1 << 24).usual(32);
  Size num_pages = count("num_pages", "Pages in the cache").at_most(INT32_MAX).optional();
  Size table_width =
      count("table_width", "Entries of indices, or of a row of block_tables").at_most(INT32_MAX).optional();
  Size num_qo_heads = size("num_qo_heads", "Query heads").at_most(4096).usual(32);
  Size num_kv_heads = size("num_kv_heads", "Cache heads").at_most(4096).usual(8);
  Size head_dim = size("head_dim", "Channels of a head").one_of({64, 128, 256}).usual(128);
  Size page_size = size("page_size", "Tokens in a page").at_most(kMaxLength).usual(16);
  Type q_dtype =
      inferred<DType>("q_dtype", "Of q").one_of({DType::bf16, DType::f16}).defaults_to(DType::bf16);
  Type kv_dtype = inferred<DType>("kv_dtype", "Of the cache: that of q, or e4m3")
                      .one_of({DType::bf16, DType::f16, DType::e4m3})
                      .optional();
  Flag has_block_tables = presence("has_block_tables", block_tables).per_call();
  Flag has_sinks = presence("has_sinks", sinks).per_call();

  detail::Field<KvLayout> kv_layout =
      option<KvLayout>("kv_layout", "Whether tokens or heads come first in a page", {"NHD", "HND"})
          .defaults_to(KvLayout::NHD)
          .per_call();
  Type out_dtype =
      option<DType>("out_dtype", "That of q if absent").one_of({DType::bf16, DType::f16}).optional();
  Size q_len_per_req = option<std::int64_t>("q_len_per_req", "Queries of each request")
                           .at_least(1)
                           .at_most(256)
                           .defaults_to(1);
  Flag causal =
      option<bool>("causal", "If false, a request's queries all see each other").defaults_to(true).per_call();
  Real sm_scale = option<double>("sm_scale", "Multiplies the scores; head_dim^-1/2 if absent").optional();
  Real q_scale = option<double>("q_scale", "Multiplies the scores").defaults_to(1);
  Real k_scale = option<double>("k_scale", "Multiplies the scores").defaults_to(1);
  Real v_scale = option<double>("v_scale", "Multiplies the result").defaults_to(1);
  Size window_left =
      option<std::int64_t>("window_left", "The most earlier tokens that a query sees; -1 for all")
          .at_least(-1)
          .defaults_to(-1)
          .per_call();
  Real logits_soft_cap =
      option<double>("logits_soft_cap", "A score z becomes cap * tanh(z / cap); 0 is off").optional();
  Flag has_soft_cap = presence("has_logits_soft_cap", logits_soft_cap);
  Flag return_lse = flag("return_lse", "Whether to write lse").per_call();
  Size piece_tokens =
      option<std::int64_t>("piece_tokens", "Cuts requests at this length, or never if 0, whatever the batch")
          .at_most(kMaxLength)
          .optional()
          .per_call();
  Size s_kv = option<std::int64_t>("s_kv", "For generated inputs only: the length of a request")
                  .at_most(kMaxLength)
                  .optional()
                  .per_call()
                  .usual(2048);
  Flag random_lengths =
      flag("random_actual_seq_len", "For generated inputs only: lengths are uniform up to s_kv").per_call();

  Size warps = tunable("warps", "Warps in a block", {2, 4, 8, 16});
  Size stages = tunable("stages", "Tiles that a warp holds in shared memory", {2, 3, 4, 6});
  Size block_heads = tunable("block_heads", "Cache heads that a block reads side by side", {1, 2, 4, 8});
  Size evict_first = tunable("evict_first", "Whether the cache's lines are the first to leave L2", {0, 1});

  void infer(detail::Call& call) const override;
  void layout(detail::Layouts& layouts) const override;
  void prepare(detail::Plan& plan) const override;
  void bind(const detail::Call& call, detail::Launches& launches) const override;

  void derive(detail::Values& values) const override;
  void generate(const detail::Call& call, host::Random& random) const override;
  void reference(const detail::Call& call) const override;
  host::Tolerance tolerance(const detail::Values& values, const detail::TensorInfo& tensor) const override;
  detail::Cost cost(const detail::Call& call) const override;
  std::vector<std::string> examples() const override;

  DType cache_type(const detail::Values& values) const { return values.get_or(kv_dtype, values[q_dtype]); }
  DType out_type(const detail::Values& values) const { return values.get_or(out_dtype, values[q_dtype]); }
  /// What multiplies the product of a query and a key.
  double score_scale(const detail::Values& values) const {
    return values.get_or(sm_scale, 1 / std::sqrt(static_cast<double>(values[head_dim]))) * values[q_scale] *
           values[k_scale];
  }
  /// A cache as (pages, page size, cache heads, head size).
  TensorView tokens_first(const detail::Call& call, const Tensor& cache) const {
    TensorView view = call[cache];
    if (call[kv_layout] == KvLayout::HND) {
      std::swap(view.shape[1], view.shape[2]);
      std::swap(view.strides[1], view.strides[2]);
    }
    return view;
  }

 private:
  DecodeProblem problem_of(const detail::Call& call) const;
};

}  // namespace cukiln::attention
