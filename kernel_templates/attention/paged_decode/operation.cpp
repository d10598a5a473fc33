#include <bit>
#include <cmath>
#include <numbers>
#include <numeric>

#include "attention/paged_decode/operation.hpp"

namespace cukiln::attention {

namespace {

/// How the kernel is laid out for one model. shape.cuh explains the terms.
struct Geometry {
  i64 row_blocks, band_rows, tile_tokens, warps, stages, bands, shared_bytes;
  bool evict_first;

  i64 largest_team() const { return std::gcd(bands, warps); }
};

Geometry choose_geometry(const PagedDecode& op, const Plan& plan) {
  const Values& values = plan.values();
  const i64 head_size = plan[op.head_dim];
  const i64 rows = plan[op.q_len_per_req] * plan[op.num_qo_heads] / plan[op.num_kv_heads];
  const i64 token_bytes = head_size * size_of(op.cache_type(values));
  Geometry geometry{};
  // A block of rows takes 3/8 of a register for each channel.
  const i64 head_bands = ceil_div(rows, kBlockRows * (head_size == 256 ? 1 : 2));
  geometry.row_blocks = ceil_div(rows, head_bands * kBlockRows);
  geometry.band_rows = std::min(rows, geometry.row_blocks * kBlockRows);
  geometry.tile_tokens = token_bytes <= 128 || op.cache_type(values) == DType::e4m3 ? 32 : 16;

  const i64 stage_bytes = 2 * geometry.tile_tokens * token_bytes + 4;
  const i64 most_stages = plan.max_shared_bytes() / stage_bytes;
  geometry.warps = values.get_or(op.warps, most_stages >= 16 ? 8 : most_stages >= 8 ? 4 : 2);
  // More copies in flight only lengthen memory's queues.
  geometry.stages = values[op.stages];
  geometry.shared_bytes = geometry.warps * geometry.stages * stage_bytes + 8 * (geometry.warps + 1);
  require(geometry.shared_bytes <= plan.max_shared_bytes(), op.name(), ": ", geometry.warps, " warps of ",
          geometry.stages, " stages need ", geometry.shared_bytes, " bytes of shared memory; the GPU has ",
          plan.max_shared_bytes());

  geometry.bands = plan[op.num_kv_heads] * head_bands;
  const i64 team_bands = values.get_or(op.block_heads, 1);
  require(geometry.largest_team() % team_bands == 0, op.name(), ": block_heads is ", team_bands,
          "; expected a divisor of ", geometry.largest_team());
  geometry.evict_first = values.get_or(op.evict_first, 0) != 0;
  return geometry;
}

/// Absent where requests are cut wherever an SM's share ends.
std::optional<i64> piece_length(const PagedDecode& op, const Call& call, const Launches& launches) {
  constexpr i64 kInvariantPiece = 2048;
  if (call.has(op.piece_tokens)) return call[op.piece_tokens];
  return launches.plan().is_batch_invariant() ? std::optional(kInvariantPiece) : std::nullopt;
}

struct Division {
  i64 team_bands, blocks;
};

/// Large teams read longer runs of a page and meet less often, but leave more to merge where a request is
/// cut. Nine SMs in ten fill the memory bus, so a few are left idle if requests of one length then need no
/// cut.
Division choose_division(const PagedDecode& op, const Call& call, const Launches& launches) {
  const auto& geometry = launches.kept<Geometry>();
  const i64 sm_count = launches.sm_count();
  const i64 tuned = launches.plan()[op.block_heads];
  const i64 usual = tuned != 0 ? tuned : std::min<i64>(geometry.largest_team(), 2);
  // The team decides the order of the sums, so here it must not depend on the batch.
  if (piece_length(op, call, launches)) return {usual, sm_count};
  for (i64 team = tuned != 0 ? tuned : geometry.largest_team(); team >= std::max<i64>(tuned, 1); team /= 2) {
    for (i64 blocks = sm_count; blocks * 10 >= sm_count * 9; --blocks) {
      if (call[op.batch_size] * geometry.bands / team % blocks == 0) return {team, blocks};
    }
  }
  return {usual, sm_count};
}

PagedCache paged_cache(const TensorView& view) {
  const i64 bytes = size_of(view.dtype);
  return {static_cast<const char*>(view.data), view.strides[0] * bytes, view.strides[1] * bytes,
          view.strides[2] * bytes};
}

HeadRows head_rows(const TensorView& view) { return {view.data, view.strides[0], view.strides[1]}; }

const Registered<PagedDecode> kPagedDecode;

}  // namespace

PagedDecode::PagedDecode()
    : Operation("attention.paged_decode", "Attention of each request's last tokens over a paged cache") {
  couple_rows();
  cpp("(q, Cache cache{k_cache, v_cache, kv_layout}, Pages pages{indptr, indices, last_page_len, "
      "block_tables, seq_lens}, "
      "Options options{q_len_per_req, causal, sm_scale, q_scale, k_scale, v_scale, window_left, "
      "logits_soft_cap = 0, sinks, piece_tokens}, Results results{out, lse}, workspace)");
  cpp("*_workspace_bytes(q, Cache cache, Pages pages, Options options = {})");
  python(
      "(q, Any paged_kv_cache: k_cache, indptr, indices, last_page_len, *, return_lse = False) -> (out, lse) "
      "if return_lse else out as Any;"
      "k_cache = _calls.cache_half(paged_kv_cache, 0); v_cache = _calls.cache_half(paged_kv_cache, 1); "
      "return_lse = return_lse or None; s_kv = None; random_actual_seq_len = None");
  examples({"batch_size=5 s_kv=700 num_qo_heads=8 num_kv_heads=2 random_actual_seq_len=true return_lse=true",
            "batch_size=70 s_kv=40 num_qo_heads=6 num_kv_heads=2 head_dim=64 page_size=1 q_dtype=f16 "
            "kv_layout=HND "
            "has_block_tables=true random_actual_seq_len=true has_sinks=true block_heads=2 return_lse=true",
            "batch_size=2 s_kv=500 num_qo_heads=7 num_kv_heads=1 page_size=24 kv_dtype=e4m3 q_len_per_req=3 "
            "window_left=290 k_scale=0.5 v_scale=3 piece_tokens=100 return_lse=true",
            "batch_size=3 s_kv=200 num_qo_heads=2 num_kv_heads=2 head_dim=256 page_size=64 q_len_per_req=2 "
            "causal=false "
            "logits_soft_cap=1.5 out_dtype=f16 return_lse=true",
            "batch_size=3 s_kv=300 num_qo_heads=5 num_kv_heads=1 head_dim=64 page_size=5 q_dtype=f16 "
            "kv_dtype=e4m3 "
            "piece_tokens=0 sm_scale=0.4 logits_soft_cap=0"});
}

void PagedDecode::infer(Call& call) const {
  call.set(kv_dtype, call[k_cache].dtype);
  require(call.has(indptr) != call.has(block_tables),
          "expected either indptr, indices and last_page_len, or block_tables and seq_lens");
  if (call.has(indptr)) call.ranked(last_page_len, 1), call.ranked(indices, 1);
  for (const Real& scale : {sm_scale, q_scale, k_scale, v_scale, logits_soft_cap}) {
    require(std::isfinite(call.narrow(scale)), scale.info().name, " is ", call[scale],
            "; expected a finite number");
  }
  require(call[logits_soft_cap] >= 0, "logits_soft_cap is ", call[logits_soft_cap], "; expected at least 0");
  call.set(has_soft_cap, call[logits_soft_cap] > 0);
}

void PagedDecode::prepare(Plan& plan) const {
  require(plan[num_qo_heads] % plan[num_kv_heads] == 0, "num_qo_heads is ", plan[num_qo_heads],
          "; expected a multiple of num_kv_heads, which is ", plan[num_kv_heads]);
  const DType cache = cache_type(plan);
  require(cache == plan[q_dtype] || cache == DType::e4m3, "kv_dtype is ", cache,
          "; expected e4m3 or that of q, ", plan[q_dtype]);
  const Geometry geometry = choose_geometry(*this, plan);
  plan.keep(geometry);
  plan.add(0, "paged_decode", plan[q_dtype], cache, out_type(plan), plan[head_dim], plan[num_kv_heads],
           plan[num_qo_heads] / plan[num_kv_heads], plan[q_len_per_req], plan[page_size], plan[has_soft_cap],
           geometry.row_blocks, geometry.tile_tokens, geometry.warps, geometry.stages, geometry.evict_first,
           geometry.shared_bytes);
}

DecodeProblem PagedDecode::problem_of(const Call& call) const {
  const auto integers = [&](const Tensor& tensor) { return static_cast<const int*>(call.data(tensor)); };
  const bool blocks = call[has_block_tables];
  const double cap = call[logits_soft_cap];
  const i64 window = call[window_left] < 0 ? kMaxLength : call[window_left];
  return {
      .q = head_rows(call[q]),
      .out = head_rows(call[out]),
      .keys = paged_cache(tokens_first(call, k_cache)),
      .values = paged_cache(tokens_first(call, v_cache)),
      .table = {.pages = integers(blocks ? block_tables : indices),
                .indptr = integers(indptr),
                .lengths = integers(blocks ? seq_lens : last_page_len),
                .row_stride = call[block_tables].strides[0],
                .width = call.narrow(table_width),
                .num_pages = call.narrow(num_pages)},
      .sinks = static_cast<const float*>(call.data(sinks)),
      .lse = static_cast<float*>(call.data(lse)),
      .partials = nullptr,
      .partial_slots = 0,
      .batch_size = call.narrow(batch_size),
      .team_log2 = 0,

      .window_left = static_cast<int>(std::min<i64>(window, kMaxLength)),
      .piece_tokens = 0,
      .drafts_see_each_other = !call[causal],
      .score_scale =
          static_cast<float>(score_scale(call) * (call[has_soft_cap] ? 1 / cap : std::numbers::log2e)),
      .soft_cap = static_cast<float>(cap * std::numbers::log2e),
      .value_scale = call.narrow(v_scale),
  };
}

void PagedDecode::bind(const Call& call, Launches& launches) const {
  const i64 batch = call[batch_size];
  if (batch == 0) return;
  const auto& geometry = launches.kept<Geometry>();
  const auto [team_bands, blocks] = choose_division(*this, call, launches);
  const i64 band_bytes = geometry.band_rows * (call[head_dim] + kRowExtras) * 4;
  DecodeProblem problem = problem_of(call);
  problem.faults = launches.faults();

  problem.team_log2 = std::countr_zero(static_cast<unsigned>(team_bands));
  const std::optional<i64> piece = piece_length(*this, call, launches);
  if (piece) problem.piece_tokens = *piece == 0 ? kMaxLength : static_cast<int>(*piece);
  if (!piece) {
    problem.partial_slots = i64{2} * launches.sm_count();
  } else if (*piece != 0) {
    const double pieces =
        std::floor(static_cast<double>(call[table_width] * call[page_size]) / static_cast<double>(*piece)) *
        static_cast<double>(call[has_block_tables] ? batch : 1);
    require(pieces < 1 << 30, "piece_tokens is ", *piece,
            ", which is too short for a page table of this size");
    problem.partial_slots = geometry.bands / team_bands * (batch + static_cast<i64>(pieces));
  }
  // For the largest team, so that a workspace for one batch serves every smaller one.
  const i64 slot_bands = piece ? team_bands : geometry.largest_team();
  problem.partials = launches.workspace<float>(problem.partial_slots * slot_bands * band_bytes);
  launches.add(0,
               {.grid = blocks,
                .block = geometry.warps * 32,
                .shared_bytes = geometry.shared_bytes,
                .cooperative = true},
               problem);
}

}  // namespace cukiln::attention
