// The projection to logits, or the whole step before a sublayer, optionally with the step after the previous
// one, in one pass over the residual. For sm_90a; memory bounds the speed.
//
// A tile stays in shared memory while its slices exchange their sums, so it is collapsed without being read
// again. Eight projecting warps work as in projection.cuh. Four moving warps, with a quarter of each tile
// each, apply the previous sublayer, wait for the read weights and collapse it. Three finishing warps make
// everything else of the block's share of the tokens, and one warp loads.
//
//   Barrier         For        Signalled by  Awaited by              Meaning
//   weights_loaded  the block  TMA           projectors              the last stages hold the weights
//   weights_taken   the block  projectors    loader                  those stages can take tiles
//   ready           the block  finishers     movers, finishers       the grid has cleared the ring
//   loaded          a quarter  TMA           its readers, loader     its rows have arrived
//   mixed           a tile     movers        projectors              the previous sublayer is applied
//   summed          a tile     projectors    the first four of them  each warp's sums are written
//   published       a tile     those four    all but the loader      the slice's sums are in the ring
//   polled          a tile     movers        finishers               every slice's sums are there
//   gathered        a tile     finishers     those four              its place in the ring is read
//   freed           a quarter  its mover     loader                  its rows can be overwritten
#include <cukiln/device/barrier_ring.cuh>
#include <cukiln/device/tma.cuh>
#include <cukiln/device/wgmma.cuh>
#include "mhc/mixing.cuh"
#include "mhc/project/sums_ring.cuh"

using namespace cukiln;

constexpr int kGroupThreads = kGroupWarps * kWarpSize;
/// The last warpgroup, but for the loader.
constexpr int kFinishers = kGroupWarps - 1;
/// A thread of each of the four warpgroups together: an SM's 65,536 registers over 128.
constexpr int kRegistersOfAllRoles = 512;

/// kLead is 0 without a previous sublayer, or else the tiles by which applying it runs ahead of the collapse.
template <class Finisher, int kStages, int kLead>
struct OnePass {
  static constexpr int kStreams = Finisher::kStreams, kHidden = Finisher::kHidden;
  static constexpr int kChannelTiles = ceil_div(Finisher::kChannels, 8);
  static_assert(kStreams <= 4 && kChannelTiles <= 3, "a token's sums must fit its lanes");
  /// The last stages first carry the weights.
  static constexpr int kFreeStages = kStages - kChannelTiles;
  /// A mover needs more to hold the previous sublayer's mixes, or the sums of more than 16 slices. A
  /// projector keeps the slice's weights in registers, and so takes the most. Finishers get what is left; all
  /// go in eights.
  static constexpr int kMoverRegisters = kLead != 0 ? 104 : Finisher::kMakesMixes && kHidden > 4096 ? 80 : 72;
  static constexpr int kProjectorRegisters = kMoverRegisters == 72 ? 168 : 160;
  static constexpr int kFinisherRegisters = kRegistersOfAllRoles - 2 * kProjectorRegisters - kMoverRegisters;
  /// The slices whose sums a finishing lane has registers for.
  static constexpr int kBatch = kLead == 0 ? 16 : 12;
  using Walk = SliceWalk<kHidden>;
  using Projection = SliceProjection<kStreams, kHidden, kChannelTiles>;
  /// A slice can be up to two rounds of stages ahead of what another still reads.
  using Ring = SumsRing<kHidden, 2 * kStages>;

  struct Shared {
    typename Projection::Tile stages[kStages];
    StoredRun outputs[kLead ? kStages : 1][kLead ? kTileTokens : 1][kWarpSize];
    typename Projection::WarpSums warp_sums;
    Quad totals[kFinishers][kWarpRows][kTokenLanes];
    /// Four streams have 24 logits.
    float scale[24], base[24];
    /// By quarter of a tile.
    BarrierRing<kStages * kGroupWarps> loaded, freed;
    /// By tile.
    BarrierRing<kStages> mixed, published, polled, gathered;
    Mbarrier weights_loaded, weights_taken, summed, ready;
    int has_given_up;
  };

  Shared& shared;
  const Maps& maps;
  Ring ring;
  Walk walk;
  int warp;

  CUKILN_DEVICE int group_warp() const { return warp % kGroupWarps; }
  CUKILN_DEVICE int own_quarter(int turn) const { return turn * kGroupWarps + group_warp(); }
  static CUKILN_DEVICE int first_column() { return Walk::slice() * kSliceColumns; }

  /// All warps share this, so that the first loads start early.
  CUKILN_DEVICE void set_up() const {
    if (warp == 0 && elect_one_lane()) {
      shared.weights_loaded.init(1);
      fence_async_proxy();
      shared.weights_loaded.arrive_expecting(kChannelTiles * sizeof(shared.stages[0]));
#pragma unroll
      for (int tile = 0; tile < kChannelTiles; ++tile) {
        tma_load(shared_address(shared.stages[kFreeStages + tile]), maps.fn, shared.weights_loaded,
                 first_column(), 0, 8 * tile);
      }
    } else if (warp == 1) {
      prefetch_tensor_map(maps.residual);
      shared.loaded.init(1);
      fence_async_proxy();
    } else if (warp == 2) {
      shared.freed.init(kWarpSize), shared.gathered.init(kFinishers * kWarpSize);
      shared.mixed.init(kGroupThreads), shared.published.init(kGroupThreads),
          shared.polled.init(kGroupThreads);
    } else if (threadIdx.x == 3 * kWarpSize) {
      shared.weights_taken.init(kSliceThreads), shared.summed.init(kSliceThreads),
          shared.ready.init(1 + kWarpSize);
      shared.has_given_up = 0;
    } else if (warp >= kGroupWarps) {
      ring.clear(warp / kGroupWarps - 1, 3, walk);
    }
    __syncthreads();
  }

  CUKILN_DEVICE void project(const ProjectionWeights& weights) const {
    Projection projection;
    shared.weights_loaded.wait(0);
    projection.load_weights(weights, [&](int channel, int stream, int /*column*/) {
      const auto* rows = reinterpret_cast<const WideRun*>(shared.stages[kFreeStages]);
      return rows[(channel * kStreams + stream) * kWarpSize + projection.run()];
    });
    fence_async_proxy();
    shared.weights_taken.arrive();
    const bool publishes = __all_sync(kFullWarp, warp_index() < kGroupWarps);
#pragma unroll 1
    for (int turn = 0; walk.has_tile(turn); ++turn) {
      if constexpr (kLead != 0) shared.mixed.wait(turn);
#pragma unroll
      for (int i = 0; i < (kLead == 0 ? kGroupWarps : 0); ++i) shared.loaded.wait(turn * kGroupWarps + i);
      const auto sums = projection.project(shared.stages[u32(turn) % kStages]);
      if (turn > 0) shared.published.wait(turn - 1);
      projection.write(sums, shared.warp_sums);
      shared.summed.arrive();
      if (!publishes) continue;
      shared.summed.wait(turn);
      if (turn >= kStages) shared.gathered.wait(turn - kStages);
      // Spare lanes repeat the last quad, so that whole sectors are written.
      const int row = warp_index() * kWarpRows + row_of_lane(),
                quad = min(quad_of_lane(), Projection::kQuads - 1);
      store_live(ring.at(turn, Walk::slice(), threadIdx.x),
                 projection.slice_sum(shared.warp_sums, row, quad, ring.parity(turn)));
      shared.published[turn].arrive();
    }
  }

  CUKILN_DEVICE void load(const Pacing& pacing) const {
    if (!elect_one_lane()) return;
    const Eviction eviction = pacing.evict_first ? Eviction::first : Eviction::normal;
    const int in_flight = min(pacing.quarters_in_flight, kStages * kGroupWarps);
#pragma unroll 1
    for (int quarter = 0; walk.has_tile(u32(quarter) / kGroupWarps); ++quarter) {
      if (quarter == kFreeStages * kGroupWarps) shared.weights_taken.wait(0);
      if (quarter >= kStages * kGroupWarps) shared.freed.wait(quarter - kStages * kGroupWarps);
      if (quarter >= in_flight) shared.loaded.wait(quarter - in_flight);
      const u32 turn = u32(quarter) / kGroupWarps, stage = turn % kStages;
      const int row = u32(quarter) % kGroupWarps * kWarpRows, token = walk.first_token(turn) + row;
      Mbarrier& loaded = shared.loaded[quarter];
      loaded.arrive_expecting(kWarpRows * (kStreams + (kLead != 0)) * kSliceColumns * sizeof(bf16));
      tma_load(shared_address(shared.stages[stage][row]), maps.residual, loaded, eviction, first_column(), 0,
               token);
      if constexpr (kLead != 0) {
        tma_load(shared_address(shared.outputs[stage][row]), maps.output, loaded, eviction, first_column(), 0,
                 token);
      }
    }
  }

  /// Calls `visit(i, row, token, exists, runs)` with this lane's runs of each of the warp's rows.
  template <class Visit>
  CUKILN_DEVICE void for_each_row(int turn, Visit visit) const {
#pragma unroll
    for (int i = 0; i < kWarpRows; ++i) {
      const int row = group_warp() * kWarpRows + i, token = walk.first_token(turn) + row;
      Vector<StoredRun, kStreams> runs;
#pragma unroll
      for (int stream = 0; stream < kStreams; ++stream)
        runs[stream] = shared.stages[u32(turn) % kStages][row][stream][lane_index()];
      visit(i, row, token, token < walk.tokens && Walk::has_column(lane_index() * kStreamRun), runs);
    }
  }

  /// Lane n has the n-th of each row's mixing matrix and write weights.
  CUKILN_DEVICE Vector<float, kWarpRows> load_post_mixes(const PreviousSublayer& previous, int turn) const {
    constexpr int kCombs = kStreams * kStreams;
    const bool of_comb = lane_index() < kCombs;
    const float* source =
        of_comb ? previous.comb_mix + lane_index() : previous.post_mix + lane_index() % kStreams;
    Vector<float, kWarpRows> mixes;
#pragma unroll
    for (int i = 0; i < kWarpRows; ++i) {
      mixes[i] = source[i64{min(walk.first_token(turn) + group_warp() * kWarpRows + i, walk.tokens - 1)} *
                        (of_comb ? kCombs : kStreams)];
    }
    return mixes;
  }

  CUKILN_DEVICE void apply_previous(const PreviousSublayer& previous, int turn,
                                    const Vector<float, kWarpRows>& mixes) const {
    shared.loaded.wait(own_quarter(turn));
    const int stage = u32(turn) % kStages;
    for_each_row(turn, [&](int i, int row, int token, bool exists, Vector<StoredRun, kStreams> runs) {
      PostMix<kStreams> mix;
#pragma unroll
      for (int n = 0; n < kStreams * kStreams; ++n) mix.comb[n] = __shfl_sync(kFullWarp, mixes[i], n);
#pragma unroll
      for (int n = 0; n < kStreams; ++n)
        mix.post[n] = __shfl_sync(kFullWarp, mixes[i], kStreams * kStreams + n);
      if (!exists) return;
      runs = mix.apply(StoredRun(shared.outputs[stage][row][lane_index()]), runs);
#pragma unroll
      for (int stream = 0; stream < kStreams; ++stream)
        shared.stages[stage][row][stream][lane_index()] = runs[stream];
      store_runs<kHidden>(previous.residual_out, token, first_column() + lane_index() * kStreamRun, runs);
    });
    shared.mixed[turn].arrive();
  }

  /// Even lanes have a row's sum of squares and odd ones its channels. Each run of eight lanes takes a
  /// stream.
  CUKILN_DEVICE void collapse_tile(const Finisher& finisher, int turn, const Quad& total,
                                   bf16* layer_input) const {
    const int stream = lane_index() / 8 % kStreams;
    float product = total[0];
#pragma unroll
    for (int i = 1; i < kStreams; ++i) product = stream == i ? total[i] : product;
    const float square_sum = __shfl_xor_sync(kFullWarp, total[0], 1);
    const float logit = __fmul_rn(product, normaliser_of<kStreams * kHidden>(square_sum, finisher.rms_eps));
    const float weight =
        finisher.parameters.pre(finisher.parameters.affine(logit, shared.scale[0], shared.base[stream]));
    shared.loaded.wait(own_quarter(turn));
    for_each_row(
        turn, [&](int i, int /*row*/, i64 token, bool exists, const Vector<StoredRun, kStreams>& runs) {
          Vector<float, kStreams> mix;
#pragma unroll
          for (int n = 0; n < kStreams; ++n) mix[n] = __shfl_sync(kFullWarp, weight, 8 * n + 2 * i + 1);
          const StoredRun collapsed = collapse(runs, mix);
          if (exists)
            store(layer_input + token * kHidden + first_column() + lane_index() * kStreamRun, collapsed);
        });
  }

  CUKILN_DEVICE void move(const Finisher& finisher, const PreviousSublayer& previous,
                          bf16* layer_input) const {
    Vector<float, kWarpRows> post_mixes;
    if constexpr (kLead != 0) post_mixes = load_post_mixes(previous, 0);
    typename Ring::Chain chain;
#pragma unroll 1
    for (int turn = -kLead; walk.has_tile(turn); ++turn) {
      if constexpr (kLead != 0) {
        const auto mixes = post_mixes;
        post_mixes = load_post_mixes(previous, turn + kLead + 1);
        if (walk.has_tile(turn + kLead)) apply_previous(previous, turn + kLead, mixes);
        if (turn < 0) continue;
      }
      // Not left to the ring's word: were that overwritten, the barriers' phases could lap their waiters.
      shared.published.wait(turn);
      // Where only logits are made, this wait still keeps the slices within the ring's reach of each other.
      if (turn == 0 || !chain.is_complete(ring.parity(turn))) {
        shared.ready.wait(0);
        u32 polls = 0;
        do ring.request_leading(chain, turn, group_warp());
        while (!chain.is_complete(ring.parity(turn)) && Patience{shared.has_given_up}.lasts(polls));
      }
      shared.polled[turn].arrive();
      const Quad total = ring.leading_total(chain);
      if (walk.has_tile(turn + 1)) ring.request_leading(chain, turn + 1, group_warp());
      if constexpr (Finisher::kMakesMixes) collapse_tile(finisher, turn, total, layer_input);
      if (!walk.has_tile(turn + kStages)) continue;
      // Orders the tile's reads, the projecting warps' too, and its writes before the next TMA load into it.
      fence_async_proxy();
      shared.freed[own_quarter(turn)].arrive();
    }
  }

  CUKILN_DEVICE void finish(Finisher finisher) const {
    if (group_warp() == 0 && lane_index() == 0) {
      sync_grid();
      shared.ready.arrive();
    }
    if constexpr (Finisher::kMakesMixes) {
      if (group_warp() == 1 && lane_index() < Finisher::kChannels) {
        const float scale = finisher.parameters.scale[lane_index() % 3],
                    base = finisher.parameters.base[lane_index()];
        shared.scale[lane_index()] = scale, shared.base[lane_index()] = base;
      }
      finisher.parameters.scale = shared.scale, finisher.parameters.base = shared.base;
    }
    if (group_warp() == 1) shared.ready.arrive();
    __syncwarp();
    shared.ready.wait(0);

    // The slices take the quarters in turn, and a slice's warps its own.
    Quad(&totals)[kWarpRows][kTokenLanes] = shared.totals[group_warp()];
    int quarter = group_warp() * Walk::kSlices + Walk::slice();
#pragma unroll 1
    for (int turn = 0; walk.has_tile(turn); ++turn) {
      // Polling for sums that are not there yet would slow the loads, until these are done.
      (walk.has_tile(turn + 1) ? shared.polled : shared.published).wait(turn);
#pragma unroll 1
      for (; quarter / kGroupWarps == turn; quarter += kFinishers * Walk::kSlices) {
        totals[row_of_lane()][quad_of_lane()] = ring.template total<kBatch>(
            turn, quarter % kGroupWarps * kWarpSize + lane_index(), {shared.has_given_up});
        __syncwarp();
        const int row = lane_index() / kTokenLanes,
                  token = walk.first_token(turn) + quarter % kGroupWarps * kWarpRows + row;
        if (token < walk.tokens) finisher.finish(totals[row], token, lane_index() % kTokenLanes);
        __syncwarp();
      }
      shared.gathered[turn].arrive();
    }
  }
};

/// A cooperative launch of slices * walkers, none without a tile.
template <class Finisher, int kStages, int kLead, int kSharedBytes>
__global__ void __launch_bounds__(2 * kSliceThreads, 1)
    project_in_one_pass(const __grid_constant__ Maps maps, ProjectionWeights weights,
                        PreviousSublayer previous, Quad* ring, Finisher finisher, bf16* layer_input,
                        Pacing pacing, i64 tokens, FaultSink faults) {
  using Pass = OnePass<Finisher, kStages, kLead>;
  static_assert(sizeof(typename Pass::Shared) <= kSharedBytes);
  // The shuffle tells the compiler that a warp takes one role as a whole.
  const int warp = __shfl_sync(kFullWarp, warp_index(), 0);
  const Pass pass{dynamic_shared<typename Pass::Shared>(), maps, {ring}, {int(tokens)}, warp};
  pass.set_up();
  if (warp < kSliceWarps) {
    grow_registers<Pass::kProjectorRegisters>();
    pass.project(weights);
  } else if (warp < kSliceWarps + kGroupWarps) {
    shrink_registers<Pass::kMoverRegisters>();
    pass.move(finisher, previous, layer_input);
  } else {
    shrink_registers<Pass::kFinisherRegisters>();
    pass.group_warp() < kFinishers ? pass.finish(finisher) : pass.load(pacing);
  }
  if (pass.shared.has_given_up != 0) report(faults, FaultCause::workspace_shared);
}
