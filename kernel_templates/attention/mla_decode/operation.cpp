#include <algorithm>
#include <numbers>

#include "attention/mla_decode/operation.hpp"

namespace cukiln::attention::mla {

namespace {

enum Variant { kDecode, kMerge };

/// How the kernel is laid out for one model. kernel.cu explains the terms.
struct Geometry {
  bool is_hopper;
  i64 tile_tokens, tile_bytes, threads, bands, band_rows, stages, cluster_blocks, shared_bytes;
};

Geometry choose_geometry(const Decode& op, const Plan& plan) {
  Geometry geometry{};
  geometry.is_hopper = plan.capabilities().has(Capability::wgmma);
  geometry.tile_tokens = geometry.is_hopper ? 64 : 32;
  geometry.tile_bytes = geometry.tile_tokens * plan[op.head_dim] * size_of(op.cache_type(plan));
  const auto multiplies_apart = [&](i64 band_rows) {
    return has_multipliers(geometry.is_hopper, op.cache_type(plan) == DType::e4m3, band_rows);
  };

  const auto bytes_for = [&](i64 band_rows, i64 stages) {
    return stages * geometry.tile_bytes + band_rows * (plan[op.head_dim] + geometry.tile_tokens) * 2 +
           (multiplies_apart(band_rows) ? band_rows * geometry.tile_tokens * 4 : 0) + kBookkeepingBytes;
  };
  i64 most_rows = std::min<i64>(plan.get_or(op.band_rows, 64), geometry.is_hopper ? 64 : 32);
  while (most_rows > 16 && bytes_for(most_rows, 2) > plan.max_shared_bytes()) most_rows -= 16;
  const i64 rows = plan[op.q_len_per_req] * plan[op.num_heads];
  geometry.bands = ceil_div(rows, most_rows);
  geometry.band_rows = round_up(ceil_div(rows, geometry.bands), 16);
  // Registers move between whole warpgroups, so there the loader brings three idle warps.
  const i64 chunks = geometry.tile_tokens / kChunkTokens;
  geometry.threads = (kSummerWarps + chunks * (multiplies_apart(geometry.band_rows) ? 2 : 1) +
                      (geometry.is_hopper ? 4 : 1)) *
                     kWarp;
  geometry.stages = plan[op.stages];
  while (geometry.stages > 2 && bytes_for(geometry.band_rows, geometry.stages) > plan.max_shared_bytes())
    --geometry.stages;
  geometry.shared_bytes = bytes_for(geometry.band_rows, geometry.stages);
  geometry.cluster_blocks =
      geometry.is_hopper && plan[op.share_tiles] != 0 && geometry.bands % 2 == 0 ? 2 : 1;
  return geometry;
}

/// Nine SMs in ten fill the memory bus, so a few are left idle if requests of one length then need no cut.
i64 balanced_shares(i64 batch, i64 most) {
  for (i64 shares = most; shares * 10 >= most * 9; --shares) {
    if (batch % shares == 0) return shares;
  }
  return most;
}

/// The cache in the order of a stage: by page, group, panel, token and channel.
TensorMap chunk_map(const TensorView& cache, const Launches& launches) {
  const i64 panels = cache.shape[2] / kPanelChannels;
  const TensorView grouped(
      cache.data, cache.dtype,
      {cache.shape[0], cache.shape[1] / kGroupRows, panels, kGroupRows, kPanelChannels},
      {cache.strides[0], cache.strides[1] * kGroupRows, kPanelChannels, cache.strides[1], 1});
  return launches.tensor_map(
      grouped, {1, kChunkTokens / kGroupRows, static_cast<int>(panels), kGroupRows, kPanelChannels},
      cache.dtype == DType::e4m3 ? Swizzle::bytes64 : Swizzle::bytes128);
}

Problem problem_of(const Decode& op, const Call& call) {
  const auto rows_of = [&](const Tensor& tensor, int draft_axis, int head_axis) {
    const TensorView& view = call[tensor];
    return Rows{view.data, view.strides[0], view.strides[draft_axis], view.strides[head_axis]};
  };
  const TensorView& cache = call[op.kv_cache];
  Problem problem{};
  problem.q = rows_of(op.q, 1, 2);
  problem.out = rows_of(op.out, 1, 2);
  problem.lse = rows_of(op.lse, 2, 1);
  problem.cache = call.data(op.kv_cache);
  problem.page_stride = cache.strides[0] * size_of(cache.dtype);
  problem.token_stride = cache.strides[1] * size_of(cache.dtype);
  problem.block_tables = call.data(op.block_tables);
  problem.table_stride = call[op.block_tables].strides[0];
  problem.seq_lens = call.data(op.seq_lens);
  problem.batch_size = call.narrow(op.batch_size);
  problem.heads = call.narrow(op.num_heads);
  problem.drafts = call.narrow(op.q_len_per_req);
  problem.page_size = call.narrow(op.page_size);
  problem.num_pages = call.narrow(op.num_pages);
  problem.capacity = static_cast<int>(std::min<i64>(call[op.table_width] * call[op.page_size], kMaxLength));
  problem.causal = call[op.causal];
  problem.score_scale = static_cast<float>(call[op.sm_scale] * call[op.kv_scale] * std::numbers::log2e);
  problem.value_scale = call.narrow(op.kv_scale);
  problem.empty_lse = static_cast<float>(op.lse_of_nothing(call));
  return problem;
}

const Registered<Decode> kRegistered;

}  // namespace

Decode::Decode()
    : Operation("attention.mla_decode",
                "Multi-head latent attention of each request's last tokens over a paged cache") {
  couple_rows();
  cpp("(q, kv_cache, block_tables, seq_lens, sm_scale, MlaOptions options{kv_scale, causal, empty_lse, "
      "piece_tokens}, MlaResults results{out, lse}, workspace)");
  cpp("*_workspace_bytes(q, kv_cache, block_tables, seq_lens, MlaOptions options = {}); sm_scale = 1");
  python(
      "(q, kv_cache, block_tables, seq_lens, sm_scale, *, return_lse = False) -> (out, lse) if return_lse "
      "else out "
      "as Any; return_lse = return_lse or None; s_kv = None; random_actual_seq_len = None");
  examples(
      {"batch_size=3 s_kv=150 num_heads=3 q_len_per_req=2 page_size=16 random_actual_seq_len=true "
       "return_lse=true",
       "batch_size=2 s_kv=100 num_heads=20 page_size=48 kv_dtype=e4m3 kv_scale=0.5 piece_tokens=64 "
       "return_lse=true",
       "batch_size=1 s_kv=70 num_heads=30 q_len_per_req=3 head_dim=512 q_dtype=f16 causal=false "
       "piece_tokens=0"});
}

void Decode::infer(Call& call) const {
  call.set(kv_dtype, call[kv_cache].dtype);
  for (const Real& scale : {sm_scale, kv_scale}) {
    require(std::isfinite(call.narrow(scale)), scale.info().name, " is ", call[scale],
            "; expected a finite number");
  }
}

void Decode::prepare(Plan& plan) const {
  const DType cache = cache_type(plan);
  require(cache == plan[q_dtype] || cache == DType::e4m3, "kv_dtype is ", cache,
          "; expected e4m3 or that of q, ", plan[q_dtype]);
  const Geometry geometry = choose_geometry(*this, plan);
  plan.keep(geometry);
  // By default only where no other band has yet to read the lines.
  const bool evicts_first = geometry.is_hopper && plan.get_or(evict_first, geometry.bands == 1) != 0;
  plan.add(kDecode, "mla_decode", plan[q_dtype], cache, plan[head_dim], geometry.band_rows,
           geometry.tile_tokens, geometry.stages, geometry.cluster_blocks, evicts_first, geometry.threads,
           geometry.shared_bytes);
  plan.add(kMerge, {"mla_merge", "merge.cu"}, plan[q_dtype]);
}

void Decode::bind(const Call& call, Launches& launches) const {
  constexpr i64 kInvariantPiece = 2048, kMergedRows = 8;
  const i64 batch = call[batch_size];
  if (batch == 0) return;
  const auto& geometry = launches.kept<Geometry>();
  const i64 rows = call[q_len_per_req] * call[num_heads];
  Problem problem = problem_of(*this, call);
  problem.faults = launches.faults();

  i64 shares = std::max<i64>(launches.sm_count() / geometry.bands, 1);
  i64 slots = 0;
  if (call.has(piece_tokens) || launches.plan().is_batch_invariant()) {
    const i64 piece = call.values.get_or(piece_tokens, kInvariantPiece);
    problem.piece_tokens = piece == 0 ? kMaxLength : static_cast<int>(piece);
    if (problem.capacity > problem.piece_tokens)
      slots = batch * ceil_div(i64{problem.capacity}, problem.piece_tokens);
  } else {
    // For the most shares, so that one workspace serves every batch.
    slots = shares > 1 ? 2 * shares : 0;
    shares = balanced_shares(batch, shares);
    problem.request_cost =
        static_cast<int>(ceil_div(geometry.band_rows * (call[head_dim] + kLatent) * 2, geometry.tile_bytes));
  }
  require(batch * (problem.capacity / geometry.tile_tokens + 1 + problem.request_cost) < INT32_MAX,
          "block_tables names ", batch, " times ", problem.capacity,
          " tokens; expected fewer than 2^36 in all");
  if (slots != 0) {
    problem.slots_used = launches.workspace<int>(sizeof(int));
    problem.splits = launches.workspace<Split>(slots * i64{sizeof(Split)});
    problem.partials = launches.workspace<float>(slots * rows * kPartialFloats * i64{sizeof(float)});
  }

  const bool has_map = geometry.is_hopper && call[num_pages] != 0;
  launches.add(kDecode,
               {.grid = {geometry.bands, shares},
                .block = geometry.threads,
                .shared_bytes = geometry.shared_bytes,
                .cluster = geometry.cluster_blocks},
               problem, has_map ? chunk_map(call[kv_cache], launches) : TensorMap{});
  launches.add(kMerge,
               {.grid = {std::min(slots, 2 * shares), ceil_div(rows, kMergedRows)},
                .block = kMergeThreads,
                .pdl = true},
               problem);
}

}  // namespace cukiln::attention::mla
