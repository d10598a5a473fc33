// The tensors and fields of attention.paged_decode.
#pragma once

#include <cukiln/ops/attention/types.hpp>

#include "attention/paged_decode/arguments.cuh"
#include "common/describing.hpp"

namespace cukiln::attention {

struct PagedDecode final : Operation {
  PagedDecode();

  Size batch_size = count("batch_size", "Requests").at_most(1 << 24).usual(32);
  Size num_pages = count("num_pages", "Pages in the cache").at_most(INT32_MAX).optional();
  Size table_width =
      count("table_width", "Entries of indices, or of a row of block_tables").at_most(INT32_MAX).optional();
  Size num_qo_heads = size("num_qo_heads", "Query heads").at_most(4096).usual(32);
  Size num_kv_heads = size("num_kv_heads", "Cache heads").at_most(4096).usual(8);
  Size head_dim = size("head_dim", "Channels of a head").one_of({64, 128, 256}).usual(128);
  Size page_size = size("page_size", "Tokens in a page").at_most(kMaxLength).usual(16);
  Type q_dtype = dtypes("q_dtype", "Of q", {DType::bf16, DType::f16}).defaults_to(DType::bf16);
  Type kv_dtype = inferred<DType>("kv_dtype", "Of the cache: that of q, or e4m3")
                      .one_of({DType::bf16, DType::f16, DType::e4m3})
                      .optional()
                      .derived(q_dtype);

  Field<KvLayout> kv_layout = option<KvLayout>("kv_layout", "Whether tokens or heads come first in a page")
                                  .defaults_to(KvLayout::NHD)
                                  .per_call();
  Type out_dtype =
      option<DType>("out_dtype", "That of q if absent").one_of({DType::bf16, DType::f16}).optional();
  Size q_len_per_req = integer("q_len_per_req", "Queries of each request").between(1, 256).defaults_to(1);
  Flag causal =
      option<bool>("causal", "If false, a request's queries all see each other").defaults_to(true).per_call();
  Real sm_scale = real("sm_scale", "Multiplies the scores; head_dim^-1/2 if absent").optional();
  Real q_scale = real("q_scale", "Multiplies the scores").defaults_to(1);
  Real k_scale = real("k_scale", "Multiplies the scores").defaults_to(1);
  Real v_scale = real("v_scale", "Multiplies the result").defaults_to(1);
  Size window_left = integer("window_left", "The most earlier tokens that a query sees; -1 for all")
                         .at_least(-1)
                         .defaults_to(-1)
                         .per_call();
  Real logits_soft_cap =
      real("logits_soft_cap", "A score z becomes cap * tanh(z / cap); 0 is off").optional();
  Flag has_soft_cap = presence("has_logits_soft_cap", logits_soft_cap);
  Flag return_lse = flag("return_lse", "Whether to write lse").per_call();
  Size piece_tokens =
      integer("piece_tokens", "Cuts requests at this length, or never if 0, whatever the batch")
          .at_most(kMaxLength)
          .optional()
          .per_call();
  Size s_kv = integer("s_kv", "For generated inputs only: the length of a request")
                  .at_most(kMaxLength)
                  .optional()
                  .per_call()
                  .usual(2048);
  Flag random_lengths =
      flag("random_actual_seq_len", "For generated inputs only: lengths are uniform up to s_kv").per_call();

  Size warps = tunable("warps", "Warps in a block", {2, 4, 8, 16});
  Size stages = tunable("stages", "Tiles that a warp holds in shared memory", {2, 3, 4, 6}).defaults_to(2);
  Size block_heads = tunable("block_heads", "Cache heads that a block reads side by side", {1, 2, 4, 8});
  Size evict_first = tunable("evict_first", "Whether the cache's lines are the first to leave L2", {0, 1});

  Formula heads_first = equal(kv_layout, KvLayout::HND);
  Tensor q = input("q", "Queries", q_dtype, {batch_size * q_len_per_req, num_qo_heads, head_dim})
                 .any_row_stride()
                 .aligned(4)
                 .uniform(0, 1);
  Tensor k_cache = input("k_cache", "Pages of keys", or_else(kv_dtype, q_dtype),
                         {num_pages, choose(heads_first, num_kv_heads, page_size),
                          choose(heads_first, page_size, num_kv_heads), head_dim})
                       .any_row_stride()
                       .aligned(16);
  Tensor v_cache = input("v_cache", "Pages of values", k_cache);
  Tensor block_tables =
      input("block_tables", "A row of page numbers for each request", DType::i32, {batch_size, table_width})
          .any_row_stride()
          .optional();
  Flag has_block_tables = block_tables.given().per_call();
  Tensor seq_lens =
      input("seq_lens", "The tokens of each request", DType::i32, {batch_size}).when(has_block_tables);
  Tensor indptr = input("indptr", "Where each request's run of indices starts", DType::i32, {batch_size + 1})
                      .when(!has_block_tables);
  Tensor indices = input("indices", "Page numbers", DType::i32, {table_width}).when(!has_block_tables);
  Tensor last_page_len =
      input("last_page_len", "Tokens in each request's last page", seq_lens).when(!has_block_tables);
  Tensor sinks = input("sinks", "One more score in each head's denominator", DType::f32, {num_qo_heads})
                     .optional()
                     .normal(3, 2);
  Flag has_sinks = sinks.given().per_call();
  Tensor out = output("out", "The results", or_else(out_dtype, q_dtype), q.info().forms[0].shape)
                   .any_row_stride()
                   .aligned(8)
                   .shows(out_dtype);
  Tensor lse = output("lse", "The base-2 logarithm of each denominator", DType::f32,
                      {batch_size * q_len_per_req, num_qo_heads})
                   .when(return_lse)
                   .shows(return_lse);

  void infer(Call& call) const override;
  void prepare(Plan& plan) const override;
  void bind(const Call& call, Launches& launches) const override;

  void derive(Values& values) const override;
  void generate(const Call& call, host::Random& random) const override;
  void reference(const Call& call) const override;
  host::Tolerance tolerance(const Values& values, const TensorInfo& tensor) const override;
  Cost cost(const Call& call) const override;

  DType cache_type(const Values& values) const { return values.get_or(kv_dtype, values[q_dtype]); }
  DType out_type(const Values& values) const { return values.get_or(out_dtype, values[q_dtype]); }
  /// What multiplies the product of a query and a key.
  double score_scale(const Values& values) const {
    return values.get_or(sm_scale, 1 / std::sqrt(static_cast<double>(values[head_dim]))) * values[q_scale] *
           values[k_scale];
  }
  /// A cache as (pages, page size, cache heads, head size).
  TensorView tokens_first(const Call& call, const Tensor& cache) const {
    TensorView view = call[cache];
    if (call[kv_layout] == KvLayout::HND) {
      std::swap(view.shape[1], view.shape[2]);
      std::swap(view.strides[1], view.strides[2]);
    }
    return view;
  }

  DecodeProblem problem_of(const Call& call) const;
};

}  // namespace cukiln::attention
