// The tensors and fields of attention.mla_decode.
#pragma once

#include "attention/mla_decode/arguments.cuh"
#include "common/describing.hpp"

namespace cukiln::attention::mla {

struct Decode final : Operation {
  Decode();

  Size batch_size = count("batch_size", "Requests").at_most(1 << 24).usual(32);
  Size num_pages = count("num_pages", "Pages in the cache").at_most(INT32_MAX).optional();
  Size table_width = count("table_width", "Entries of a row of block_tables").at_most(INT32_MAX).optional();
  Size q_len_per_req = size("q_len_per_req", "Queries of each request").at_most(16).usual(1);
  Size num_heads = size("num_heads", "Query heads").at_most(128).usual(32);
  Size head_dim = size("head_dim", "Channels of a query and of a cached token")
                      .one_of({kLatent, kLatent + kKeyPart})
                      .usual(kLatent + kKeyPart);
  Size page_size = size("page_size", "Tokens in a page").multiple_of(kChunkTokens).at_most(1 << 20).usual(64);
  Type q_dtype = dtypes("q_dtype", "Of q and out", {DType::bf16, DType::f16}).defaults_to(DType::bf16);
  Type kv_dtype = inferred<DType>("kv_dtype", "Of the cache: that of q, or e4m3")
                      .one_of({DType::bf16, DType::f16, DType::e4m3})
                      .optional()
                      .derived(q_dtype);

  Real sm_scale =
      real("sm_scale", "Multiplies the scores; 192^-1/2 for Kimi-Linear").usual(1 / std::sqrt(192.0));
  Real kv_scale = real("kv_scale", "Multiplies what the cache holds").defaults_to(1);
  Flag causal =
      option<bool>("causal", "If false, a request's queries all see each other").defaults_to(true).per_call();
  Flag return_lse = flag("return_lse", "Whether to write lse").per_call();
  Real empty_lse = real("empty_lse", "The lse of a query that sees no token; -inf if absent").optional();
  Size piece_tokens =
      integer("piece_tokens", "Cuts requests at this length, or never if 0, whatever the batch")
          .multiple_of(64)
          .at_most(kMaxLength)
          .optional()
          .per_call();
  Size s_kv = integer("s_kv", "For generated inputs only: the length of a request")
                  .at_most(kMaxLength)
                  .optional()
                  .per_call()
                  .usual(1024);
  Flag random_lengths =
      flag("random_actual_seq_len", "For generated inputs only: lengths are uniform up to s_kv").per_call();

  Size band_rows = tunable("band_rows", "The most query rows that a block serves", {16, 32, 48, 64});
  Size stages =
      tunable("stages", "The most tiles that a block holds in shared memory", {2, 3, 4}).defaults_to(4);
  Size share_tiles =
      tunable("share_tiles", "Whether two bands receive each tile by one copy", {0, 1}).defaults_to(1);
  Size evict_first = tunable("evict_first", "Whether the cache's lines are the first to leave L2", {0, 1});

  Tensor q =
      input("q", "Queries, with W_k absorbed", q_dtype, {batch_size, q_len_per_req, num_heads, head_dim})
          .any_row_stride()
          .aligned(16);
  Tensor kv_cache = input("kv_cache", "Pages of latents, each followed by its key part",
                          or_else(kv_dtype, q_dtype), {num_pages, page_size, head_dim})
                        .any_row_stride()
                        .aligned(16);
  Tensor block_tables =
      input("block_tables", "A row of page numbers for each request", DType::i32, {batch_size, table_width})
          .any_row_stride();
  Tensor seq_lens = input("seq_lens", "The tokens of each request", DType::i32, {batch_size});
  Tensor out = output("out", "The weighted means of the latents", q_dtype,
                      {batch_size, q_len_per_req, num_heads, kLatent})
                   .any_row_stride()
                   .aligned(8);
  Tensor lse = output("lse", "The natural logarithm of each denominator", DType::f32,
                      {batch_size, num_heads, q_len_per_req})
                   .any_strides()
                   .when(return_lse)
                   .shows(return_lse)
                   .within({.relative = 1e-5, .absolute = 1e-4});

  void infer(Call& call) const override;
  void prepare(Plan& plan) const override;
  void bind(const Call& call, Launches& launches) const override;

  void derive(Values& values) const override;
  void generate(const Call& call, host::Random& random) const override;
  void reference(const Call& call) const override;
  host::Tolerance tolerance(const Values& values, const TensorInfo& tensor) const override;
  Cost cost(const Call& call) const override;

  DType cache_type(const Values& values) const { return values.get_or(kv_dtype, values[q_dtype]); }
  double lse_of_nothing(const Values& values) const { return values.get_or(empty_lse, -HUGE_VAL); }
};

}  // namespace cukiln::attention::mla
