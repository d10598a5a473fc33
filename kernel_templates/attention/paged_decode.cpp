#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <numeric>

#include "attention/description.hpp"

namespace cukiln::attention {

using namespace detail;

namespace {

/// How the kernel is laid out for one model. shape.cuh explains the terms.
struct Geometry {
  std::int64_t row_blocks, band_rows, tile_tokens, warps, stages, bands, shared_bytes;
  bool evict_first;

  std::int64_t largest_team() const { return std::gcd(bands, warps); }
};

Geometry choose_geometry(const PagedDecode& op, const Plan& plan) {
  const Values& values = plan.values();
  const std::int64_t head_size = plan[op.head_dim];
  const std::int64_t rows = plan[op.q_len_per_req] * plan[op.num_qo_heads] / plan[op.num_kv_heads];
  const std::int64_t token_bytes = head_size * size_of(op.cache_type(values));
  Geometry geometry{};
  // A block of rows takes 3/8 of a register for each channel.
  const std::int64_t head_bands = ceil_div(rows, kBlockRows * (head_size == 256 ? 1 : 2));
  geometry.row_blocks = ceil_div(rows, head_bands * kBlockRows);
  geometry.band_rows = std::min(rows, geometry.row_blocks * kBlockRows);
  geometry.tile_tokens = token_bytes <= 128 || op.cache_type(values) == DType::e4m3 ? 32 : 16;

  const std::int64_t stage_bytes = 2 * geometry.tile_tokens * token_bytes + 4;
  const std::int64_t most_stages = plan.max_shared_bytes() / stage_bytes;
  geometry.warps = values.get_or(op.warps, most_stages >= 16 ? 8 : most_stages >= 8 ? 4 : 2);
  // More copies in flight only lengthen memory's queues.
  geometry.stages = values.get_or(op.stages, 2);
  geometry.shared_bytes = geometry.warps * geometry.stages * stage_bytes + 8 * (geometry.warps + 1);
  require(geometry.shared_bytes <= plan.max_shared_bytes(), op.name(), ": ", geometry.warps, " warps of ",
          geometry.stages, " stages need ", geometry.shared_bytes, " bytes of shared memory; the GPU has ",
          plan.max_shared_bytes());

  geometry.bands = plan[op.num_kv_heads] * head_bands;
  const std::int64_t team_bands = values.get_or(op.block_heads, 1);
  require(geometry.largest_team() % team_bands == 0, op.name(), ": block_heads is ", team_bands,
          "; expected a divisor of ", geometry.largest_team());
  geometry.evict_first = values.get_or(op.evict_first, 0) != 0;
  return geometry;
}

struct Division {
  std::int64_t team_bands, blocks;
};

/// Large teams read longer runs of a page and meet less often, but leave more to merge where a request is
/// cut. Nine SMs in ten fill the memory bus, so a few are left idle if requests of one length then need no
/// cut.
Division choose_division(const PagedDecode& op, const Call& call, const Launches& launches) {
  const auto& geometry = launches.plan().kept<Geometry>();
  const std::int64_t sm_count = launches.sm_count();
  const std::int64_t tuned = launches.plan()[op.block_heads];
  const std::int64_t usual = tuned != 0 ? tuned : std::min<std::int64_t>(geometry.largest_team(), 2);
  // The team decides the order of the sums, so here it must not depend on the batch.
  if (call.values.has(op.piece_tokens)) return {usual, sm_count};
  for (std::int64_t team = tuned != 0 ? tuned : geometry.largest_team();
       team >= std::max<std::int64_t>(tuned, 1); team /= 2) {
    for (std::int64_t blocks = sm_count; blocks * 10 >= sm_count * 9; --blocks) {
      if (call[op.batch_size] * geometry.bands / team % blocks == 0) return {team, blocks};
    }
  }
  return {usual, sm_count};
}

PagedCache paged_cache(const TensorView& view) {
  const std::int64_t bytes = size_of(view.dtype);
  return {static_cast<const char*>(view.data), view.strides[0] * bytes, view.strides[1] * bytes,
          view.strides[2] * bytes};
}

HeadRows head_rows(const TensorView& view) { return {view.data, view.strides[0], view.strides[1]}; }

Call call_with(const TensorView& q, const Cache& cache, const Pages& pages, const Options& options) {
  const auto& op = described<PagedDecode>();
  Call call(op);
  call.set(op.q, q);
  call.set(op.k_cache, cache.k_cache);
  call.set(op.v_cache, cache.v_cache);
  call.set(op.kv_layout, cache.kv_layout);
  call.set(op.indptr, pages.indptr);
  call.set(op.indices, pages.indices);
  call.set(op.last_page_len, pages.last_page_len);
  call.set(op.block_tables, pages.block_tables);
  call.set(op.seq_lens, pages.seq_lens);
  call.set(op.sinks, options.sinks);
  call.set(op.q_len_per_req, options.q_len_per_req);
  call.set(op.causal, options.causal);
  call.set(op.q_scale, options.q_scale);
  call.set(op.k_scale, options.k_scale);
  call.set(op.v_scale, options.v_scale);
  call.set(op.window_left, options.window_left);
  call.values.set_if(op.sm_scale, options.sm_scale);
  call.set(op.logits_soft_cap, options.logits_soft_cap);
  call.values.set_if(op.piece_tokens, options.piece_tokens);
  return call;
}

const Registration kPagedDecode = registration<PagedDecode>();

}  // namespace

void PagedDecode::infer(Call& call) const {
  call.set(num_qo_heads, call.ranked(q, 3).shape[1]);
  call.set(head_dim, call[q].shape[2]);
  call.set(q_dtype, call[q].dtype);
  call.set(kv_dtype, call.ranked(k_cache, 4).dtype);
  const TensorView keys = tokens_first(call, k_cache);
  call.set(num_pages, keys.shape[0]);
  call.set(page_size, keys.shape[1]);
  call.set(num_kv_heads, keys.shape[2]);
  require(call.has(indptr) != call.has(block_tables),
          "expected either indptr, indices and last_page_len, or block_tables and seq_lens");
  if (call.has(block_tables)) {
    call.set(batch_size, call.ranked(block_tables, 2).shape[0]);
    call.set(table_width, call[block_tables].shape[1]);
  } else {
    call.set(batch_size, call.ranked(last_page_len, 1).shape[0]);
    call.set(table_width, call.ranked(indices, 1).shape[0]);
  }
  for (const Real& scale : {sm_scale, q_scale, k_scale, v_scale, logits_soft_cap}) {
    require(std::isfinite(static_cast<float>(call[scale])), scale.info().name, " is ", call[scale],
            "; expected a finite number");
  }
  require(call[logits_soft_cap] >= 0, "logits_soft_cap is ", call[logits_soft_cap], "; expected at least 0");
  call.set(has_soft_cap, call[logits_soft_cap] > 0);
}

void PagedDecode::layout(Layouts& layouts) const {
  const Extent batch = layouts.extent(batch_size);
  const Extent tokens = batch * layouts[q_len_per_req];
  const std::int64_t heads = layouts[num_qo_heads];
  layouts.set(q, layouts[q_dtype], {tokens, heads, layouts[head_dim]}).any_row_stride().aligned(4);
  const bool heads_first = layouts[kv_layout] == KvLayout::HND;
  for (const Tensor& cache : {k_cache, v_cache}) {
    layouts
        .set(cache, cache_type(layouts.values),
             {layouts.extent(num_pages), layouts[heads_first ? num_kv_heads : page_size],
              layouts[heads_first ? page_size : num_kv_heads], layouts[head_dim]})
        .any_row_stride()
        .aligned(16);
  }
  if (layouts[has_block_tables]) {
    layouts.set(block_tables, DType::i32, {batch, layouts.extent(table_width)}).any_row_stride();
    layouts.set(seq_lens, DType::i32, {batch});
  } else {
    layouts.set(indptr, DType::i32, {batch + 1});
    layouts.set(indices, DType::i32, {layouts.extent(table_width)});
    layouts.set(last_page_len, DType::i32, {batch});
  }
  if (layouts[has_sinks]) layouts.set(sinks, DType::f32, {heads});
  layouts.set(out, out_type(layouts.values), {tokens, heads, layouts[head_dim]}).any_row_stride().aligned(8);
  if (layouts[return_lse]) layouts.set(lse, DType::f32, {tokens, heads});
}

void PagedDecode::prepare(Plan& plan) const {
  require(plan[num_qo_heads] % plan[num_kv_heads] == 0, "num_qo_heads is ", plan[num_qo_heads],
          "; expected a multiple of num_kv_heads, which is ", plan[num_kv_heads]);
  const DType cache = cache_type(plan.values());
  require(cache == plan[q_dtype] || cache == DType::e4m3, "kv_dtype is ", cache,
          "; expected e4m3 or that of q, ", plan[q_dtype]);
  const Geometry geometry = choose_geometry(*this, plan);
  plan.keep(geometry);
  plan.add(0, "attention/paged_decode.cu", "paged_decode", plan[q_dtype], cache, out_type(plan.values()),
           plan[head_dim], plan[num_kv_heads], plan[num_qo_heads] / plan[num_kv_heads], plan[q_len_per_req],
           plan[page_size], plan[has_soft_cap], geometry.row_blocks, geometry.tile_tokens, geometry.warps,
           geometry.stages, geometry.evict_first);
}

DecodeProblem PagedDecode::problem_of(const Call& call) const {
  const auto integers = [&](const Tensor& tensor) { return static_cast<const int*>(call[tensor].data); };
  const bool blocks = call[has_block_tables];
  const double cap = call[logits_soft_cap];
  const std::int64_t window = call[window_left] < 0 ? kMaxLength : call[window_left];
  return {
      .q = head_rows(call[q]),
      .out = head_rows(call[out]),
      .keys = paged_cache(tokens_first(call, k_cache)),
      .values = paged_cache(tokens_first(call, v_cache)),
      .table = {.pages = integers(blocks ? block_tables : indices),
                .indptr = integers(indptr),
                .lengths = integers(blocks ? seq_lens : last_page_len),
                .row_stride = call[block_tables].strides[0],
                .width = static_cast<int>(call[table_width]),
                .num_pages = static_cast<int>(call[num_pages])},
      .sinks = static_cast<const float*>(call[sinks].data),
      .lse = static_cast<float*>(call[lse].data),
      .partials = nullptr,
      .partial_slots = 0,
      .batch_size = static_cast<int>(call[batch_size]),
      .team_log2 = 0,

      .window_left = static_cast<int>(std::min<std::int64_t>(window, kMaxLength)),
      .piece_tokens = call.values.has(piece_tokens) && call[piece_tokens] == 0
                          ? kMaxLength
                          : static_cast<int>(call[piece_tokens]),
      .drafts_see_each_other = !call[causal],
      .score_scale =
          static_cast<float>(score_scale(call.values) * (call[has_soft_cap] ? 1 / cap : std::numbers::log2e)),
      .soft_cap = static_cast<float>(cap * std::numbers::log2e),
      .value_scale = static_cast<float>(call[v_scale]),
  };
}

void PagedDecode::bind(const Call& call, Launches& launches) const {
  const std::int64_t batch = call[batch_size];
  if (batch == 0) return;
  const auto& geometry = launches.plan().kept<Geometry>();
  const auto [team_bands, blocks] = choose_division(*this, call, launches);
  const std::int64_t band_bytes = geometry.band_rows * (call[head_dim] + kRowExtras) * 4;
  DecodeProblem problem = problem_of(call);
  problem.faults = launches.faults<FaultSink>();

  problem.team_log2 = std::countr_zero(static_cast<unsigned>(team_bands));
  if (!call.values.has(piece_tokens)) {
    problem.partial_slots = std::int64_t{2} * launches.sm_count();
  } else if (call[piece_tokens] != 0) {
    const double pieces = std::floor(static_cast<double>(call[table_width] * call[page_size]) /
                                     static_cast<double>(call[piece_tokens])) *
                          static_cast<double>(call[has_block_tables] ? batch : 1);
    require(pieces < 1 << 30, "piece_tokens is ", call[piece_tokens],
            ", which is too short for a page table of this size");
    problem.partial_slots = geometry.bands / team_bands * (batch + static_cast<std::int64_t>(pieces));
  }
  // For the largest team, so that a workspace for one batch serves every smaller one.
  const std::int64_t slot_bands = call.values.has(piece_tokens) ? team_bands : geometry.largest_team();
  problem.partials = launches.workspace<float>(problem.partial_slots * slot_bands * band_bytes);
  launches.add(0,
               {.grid = blocks,
                .block = geometry.warps * 32,
                .shared_bytes = geometry.shared_bytes,
                .cooperative = true},
               problem);
}

std::size_t paged_decode_workspace_bytes(Runtime& runtime, Stream stream, const TensorView& q,
                                         const Cache& cache, const Pages& pages, const Options& options) {
  Call call = call_with(q, cache, pages, options);
  return PreparedCall(runtime, stream, call).workspace_bytes();
}

void paged_decode(Runtime& runtime, Stream stream, const TensorView& q, const Cache& cache,
                  const Pages& pages, const Options& options, const Results& results, Workspace workspace) {
  const auto& op = described<PagedDecode>();
  Call call = call_with(q, cache, pages, options);
  call.set(op.out, results.out);
  if (results.out && results.out.dtype != q.dtype) call.set(op.out_dtype, results.out.dtype);
  call.set(op.lse, results.lse);
  call.set(op.return_lse, static_cast<bool>(results.lse));
  call.workspace = workspace;
  run(runtime, stream, call);
}

}  // namespace cukiln::attention
