// From logits and activations to the quantised expert-major buffer and its maps.
//
// A block quantises one part of one token, 16 columns a thread, while the token's rows are still being worked
// out, and then writes it to each of them. With few tokens every block routes them all for itself; with more,
// the router runs ahead and every block counts its ids; with many, the maps are made ahead as well. Launches
// and trips to memory bound the first two, and the writes the third.
#include <cukiln/device/streaming.cuh>
#include "common/quantiser.cuh"
#include "moe/router.cuh"
#include "moe/segments.cuh"

using namespace cukiln;
using namespace cukiln::moe;

constexpr int kRun = 16;

/// One thread's run of its block's token.
template <class In, int kHidden, int kGroup, bool kRoundScale, bool kPacked>
class TokenRun {
 public:
  CUKILN_DEVICE TokenRun(const CastArguments& arguments, const MapArguments& maps)
      : arguments_(arguments), maps_(maps) {
    // The last warps carry the data, since the first ones route and lay out.
    const int thread = threadIdx.x - (blockDim.x - arguments.part_threads);
    token_ = blockIdx.x / arguments.parts;
    column_ = (blockIdx.x % arguments.parts * arguments.part_threads + thread) * kRun;
    carries_ = thread >= 0 && token_ < arguments.tokens;
  }

  /// Blocks past the last token only help with the padding.
  CUKILN_DEVICE int token() const { return token_; }
  CUKILN_DEVICE bool is_first_part() const { return blockIdx.x == token_ * arguments_.parts; }

  CUKILN_DEVICE void read() {
    if (!carries_) return;
    const In* const row = static_cast<const In*>(arguments_.x) + token_ * arguments_.x_stride;
    // Past L1, since this may come before the wait for the kernel ahead.
    if (column_ + kRun <= kHidden && reinterpret_cast<u64>(row) % 16 == 0) {
      given_ = load_past_l1<kRun>(row + column_);
      return;
    }
#pragma unroll
    for (int i = 0; i < kRun; ++i)
      given_[i] = column_ + i < kHidden ? load_past_l1<1>(row + column_ + i)[0] : In{};
  }

  CUKILN_DEVICE void encode() {
    if (!carries_) return;
    const float amax = reduce_lanes<kGroup / kRun>(max_magnitude(given_), Max{});
    const BlockScale block = block_scale<FormatE4m3, kRoundScale>(amax);
    codes_ = quantise<FormatE4m3>(widen(given_), block.multiplier);
    scale_ = block.scale;
  }

  /// Lane k gives the row of slot k, or -1.
  template <int kSlots>
  CUKILN_DEVICE void write(int slot_row) const {
    if (!carries_) return;
    int rows[kSlots];
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) rows[slot] = __shfl_sync(kFullWarp, slot_row, slot);
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      if (rows[slot] >= 0 && column_ < kHidden) store_run(rows[slot], column_, codes_);
    }
    // The lanes of a group share out the slots for its scale.
    constexpr int kLanes = kGroup / kRun;
    const Scales<kPacked ? ScaleStorage::packed : ScaleStorage::f32> scales{
        {arguments_.out_sf, arguments_.sf_row_stride, arguments_.sf_column_stride}};
    const u32 group = column_ / kGroup;
#pragma unroll
    for (int first = 0; first < kSlots; first += kLanes) {
      const int row = __shfl_sync(kFullWarp, slot_row, first + lane_index() % kLanes);
      if (row >= 0 && group < kGroups) scales.store(row, group, kGroups, scale_);
    }
  }

  /// Zeroes the rows from `first` on that are padding, a warp to a row. The whole grid calls it.
  template <class IsPadding>
  CUKILN_DEVICE void zero_padding(int first, IsPadding is_padding) const {
    if (!arguments_.zero_padding || first >= maps_.capacity) return;
    constexpr int kWords = ceil_div(kGroups, kPacked ? 4 : 1);
    const bool is_column_major = arguments_.sf_row_stride == 1;
    const i64 warps = i64{gridDim.x} * (blockDim.x / kWarpSize);
    const i64 warp = i64{warp_index()} * gridDim.x + blockIdx.x;
#pragma unroll 1
    for (i64 row = first + warp; row < maps_.capacity; row += warps) {
      if (!is_padding(row)) continue;
      for (int column = lane_index() * kRun; column < kHidden; column += kWarpSize * kRun)
        store_run(row, column, {});
      for (int word = lane_index(); word < kWords && !is_column_major; word += kWarpSize) {
        arguments_.out_sf[row * arguments_.sf_row_stride + word] = 0;
      }
    }
    if (!is_column_major) return;
      // Here a lane takes a row, so that neighbours share a write. The last warps begin, having had least to
      // do.
#pragma unroll 1
    for (i64 row = first + (warps - 1 - warp) * kWarpSize + lane_index(); row < maps_.capacity;
         row += warps * kWarpSize) {
      if (!is_padding(row)) continue;
#pragma unroll 8
      for (int word = 0; word < kWords; ++word)
        arguments_.out_sf[row + word * arguments_.sf_column_stride] = 0;
    }
  }

 private:
  static constexpr int kGroups = ceil_div(kHidden, kGroup);

  CUKILN_DEVICE void store_run(i64 row, int column, const Vector<u8, kRun>& codes) const {
    store_first<access_bytes(kHidden)>(arguments_.out + row * kHidden + column, codes,
                                       kHidden % kRun == 0 ? kRun : kHidden - column);
  }

  const CastArguments& arguments_;
  const MapArguments& maps_;
  int token_;
  int column_;
  bool carries_;
  Vector<In, kRun> given_;
  Vector<u8, kRun> codes_;
  float scale_;
};

/// With `kRoutes` this is the whole operation, and a warp routes a token. Otherwise the router runs ahead,
/// and has waited for `x`.
template <class Routing, class Run, int kExperts, int kAlignment, bool kRoutes, int kThreads>
__global__ void __launch_bounds__(kThreads, kRoutes ? 1 : 2)
    place_and_expand(RouterArguments router, MapArguments maps, CastArguments cast) {
  constexpr int kSlots = Routing::kSlots;
  __shared__ Segments<kExperts, kAlignment> segments;
  __shared__ int own_ids[kWarpSize];

  Run run(cast, maps);
  const int lane = lane_index();
  const auto tally = [&](int token, int slot, int id) {
    if (token == run.token()) own_ids[slot] = id;
    atomicAdd(&segments.count[id], 1);
    if (token < run.token()) atomicAdd(&segments.before[id], 1);
  };
  segments.template reset<kThreads>();
  if (warp_index() == 0) own_ids[lane] = -1;
  __syncthreads();

  if constexpr (kRoutes) {
    wait_for_earlier_kernels();
    let_next_kernel_start();
    Routing::prefetch_tables(router);
    run.read();
    if (const int token = warp_index(); token < cast.tokens) {
      const int id = Routing::route(router, token, token == run.token() && run.is_first_part());
      if (id >= 0) tally(token, lane, id);
    }
    run.encode();
  } else {
    let_next_kernel_start();
    run.read();
    run.encode();
    wait_for_earlier_kernels();
    for_each_id<kExperts, kSlots, kThreads, 4>(
        {router.topk_idx, kSlots}, 0, cast.tokens * kSlots, FaultSink{},
        [&](u32 slot, int id) { tally(slot / kSlots, slot % kSlots, id); });
  }
  __syncthreads();

  const int id = own_ids[lane];
  if (warp_index() == 0) segments.lay_out(maps);
  const int rank = __popc(__match_any_sync(kFullWarp, id) & lanes_below());
  __syncthreads();

  const int row = id >= 0 ? segments.row_of(maps, id, rank) : -1;
  run.template write<kSlots>(row);
  // A middle warp, since the first ones describe the experts.
  if (warp_index() == kThreads / kWarpSize / 2 && lane < kSlots && run.token() < cast.tokens &&
      run.is_first_part()) {
    maps.token_topk_to_pos[run.token() * kSlots + lane] = row;
    describe_row<kSlots>(maps, row, run.token() * kSlots + lane, id);
  }
  segments.describe(maps, maps.capacity);
  run.zero_padding(segments.first_padding(maps),
                   [&](int candidate) { return segments.is_padding(candidate); });
}

/// The first of three launches: routes a chunk of tokens in each block, and writes its row of counts.
template <class Routing, int kExperts, int kThreads>
__global__ void __launch_bounds__(kThreads) route_and_count(RouterArguments router, Chunks chunks) {
  __shared__ int counts[kExperts];
  clear<kThreads>(counts);
  __syncthreads();
  wait_for_earlier_kernels();
  let_next_kernel_start();
  const u32 begin = blockIdx.x * chunks.chunk_slots;
  const u32 end = min(begin + chunks.chunk_slots, chunks.slots) / Routing::kSlots;
#pragma unroll 1
  for (u32 token = begin / Routing::kSlots + warp_index(); token < end; token += kThreads / kWarpSize) {
    const int id = Routing::route(router, token, true);
    if (id >= 0) atomicAdd(&counts[id], 1);
  }
  __syncthreads();
  for (int id = threadIdx.x; id < kExperts; id += kThreads)
    chunks.table[blockIdx.x * kExperts + id] = counts[id];
}

/// The last of three launches.
template <class Run, int kSlots, int kThreads>
__global__ void __launch_bounds__(kThreads) cast_and_expand(MapArguments maps, CastArguments cast) {
  Run run(cast, maps);
  let_next_kernel_start();
  run.read();
  wait_for_earlier_kernels();
  const bool has_slot = lane_index() < kSlots && run.token() < cast.tokens;
  const int row = has_slot ? maps.token_topk_to_pos[run.token() * kSlots + lane_index()] : -1;
  run.encode();
  run.template write<kSlots>(row);
  run.zero_padding(0, [&](int candidate) { return maps.pos_to_expert[candidate] < 0; });
}
