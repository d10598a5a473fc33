// The whole step before a sublayer, optionally with the step after the previous one, in one pass over the
// residual.
//
// Blocks project their slices as in projection.cuh, and keep each tile in shared memory for kLag more turns.
// In that time the slices of a tile exchange, through L2, the few sums that the read weights need, so the
// tile is collapsed without being read again. The other mixes are made at the end. Memory bounds the speed.
#include "mhc/mixing.cuh"
#include "mhc/projection.cuh"
#include "mhc/sinkhorn.cuh"
#include "mhc/split_mixes.cuh"

using namespace cukiln;

template <int kStreams, int kHidden>
struct MixRecipe {
  static constexpr int kChannels = kStreams * (kStreams + 2);
  using Partials = PartialSums<kHidden, kChannels>;

  MixParameters<kStreams> parameters;
  float rms_eps;
  float sinkhorn_eps;
  int sinkhorn_repeat;

  CUKILN_DEVICE float normaliser(float square_sum) const {
    return inverse_rms(square_sum, kStreams * kHidden, rms_eps);
  }

  /// The block makes the mixes of `count` tokens. Half its threads take the matrices, and the others the
  /// read and write weights. `out.pre` may be null.
  CUKILN_DEVICE void make_mixes(const Partials& partials, i64 first, int count,
                                Quad (*totals)[Partials::kQuads], const Mixes<kStreams, float>& out) const {
    partials.gather(first, count, totals);
    const int row = threadIdx.x % (kSliceThreads / 2);
    if (row >= count) return;
    const i64 token = first + row;
    const float scale = normaliser(totals[row][0][0]);
    const auto affine = [&](int channel) {
      return parameters.affine(channel, __fmul_rn(totals[row][1 + channel / 4][channel % 4], scale));
    };
    if (threadIdx.x < kSliceThreads / 2) {
      SquareMatrix<kStreams> matrix;
#pragma unroll
      for (int i = 0; i < kStreams * kStreams; ++i) matrix.items[i] = affine(2 * kStreams + i);
      matrix.sinkhorn(sinkhorn_repeat, sinkhorn_eps);
      return store(out.comb + token * kStreams * kStreams, matrix.items);
    }
    Vector<float, kStreams> weights;
#pragma unroll
    for (int i = 0; i < kStreams; ++i) weights[i] = parameters.post(affine(kStreams + i));
    store(out.post + token * kStreams, weights);
    if (out.pre == nullptr) return;
#pragma unroll
    for (int i = 0; i < kStreams; ++i) weights[i] = parameters.pre(affine(i));
    store(out.pre + token * kStreams, weights);
  }
};

/// Between `project_slices` and `apply_mix_fwd`, where the single pass does not fit the GPU.
template <int kStreams, int kHidden, int kTokens>
__global__ void __launch_bounds__(kSliceThreads)
    finish_mixes(typename MixRecipe<kStreams, kHidden>::Partials partials,
                 MixRecipe<kStreams, kHidden> recipe, Mixes<kStreams, float> out, i64 tokens) {
  __shared__ Quad totals[kTokens][MixRecipe<kStreams, kHidden>::Partials::kQuads];
  const i64 first = i64{blockIdx.x} * kTokens;
  wait_for_earlier_kernels();
  recipe.make_mixes(partials, first, min(tokens - first, i64{kTokens}), totals, out);
}

/// One thread's part in fetching the first two quads of a tile from every slice: 16 lanes a token, of which
/// eight add the sums of squares and eight the channels. A sum that is not there yet reads as kPending.
template <class Partials>
class TileExchange {
 public:
  /// No addition gives this NaN.
  static constexpr u32 kPending = 0xFFFFFFFF;

  /// By the threads that later publish these quads, so that their own order keeps the two writes apart.
  static CUKILN_DEVICE void mark_pending(const Partials& partials, int slice, i64 first_token) {
    const float pending = __uint_as_float(kPending);
    store_live(partials.at(lane_index() / kTileTokens, slice, first_token + lane_index() % kTileTokens),
               {pending, pending, pending, pending});
  }

  CUKILN_DEVICE void request(const Partials& partials, i64 first_token) {
#pragma unroll
    for (int i = 0; i < kTerms; ++i) {
      const int slice = i * kChains + threadIdx.x % kChains;
      terms_[i] = {};
      if (slice >= Partials::kSlices) continue;
      terms_[i] = load_live(partials.at(threadIdx.x / kChains % 2, slice, first_token + row()));
    }
  }

  /// After `request`: waits for every slice, and returns the total of this lane's quad.
  CUKILN_DEVICE Quad total(const Partials& partials, i64 first_token) {
    while (is_pending()) request(partials, first_token);
    Quad sum{};
#pragma unroll
    for (int i = 0; i < kTerms; ++i) sum = sum + terms_[i];
#pragma unroll
    for (int i = 0; i < 4; ++i) sum[i] = reduce_lanes<kChains>(sum[i], Sum{});
    return sum;
  }

  static CUKILN_DEVICE int row() { return threadIdx.x / (2 * kChains); }

 private:
  static constexpr int kTerms = ceil_div(Partials::kSlices, kChains);

  CUKILN_DEVICE bool is_pending() const {
    bool pending = false;
#pragma unroll
    for (int i = 0; i < 4 * kTerms; ++i) pending |= __float_as_uint(terms_[i / 4][i % 4]) == kPending;
    return pending;
  }

  Quad terms_[kTerms];
};

/// The sublayer that has just run, and where the residual after it goes.
struct PreviousSublayer {
  Streams output;
  const float* post_mix;
  const float* comb_mix;
  bf16* residual_out;
};

/// A cooperative launch of slices * blocks for each slice, none without a tile.
template <int kStreams, int kHidden, bool kWithPost, int kStages, int kLag>
__global__ void __launch_bounds__(kSliceThreads, 1)
    pre_in_one_pass(Streams residual, PreviousSublayer previous, ProjectionWeights weights,
                    typename MixRecipe<kStreams, kHidden>::Partials partials,
                    MixRecipe<kStreams, kHidden> recipe, Mixes<kStreams, float> mixes, bf16* layer_input,
                    i64 tokens) {
  static_assert(kStreams <= 4, "the read weights' channels must fit one quad");
  using Recipe = MixRecipe<kStreams, kHidden>;
  using Projection = SliceProjection<kStreams, kHidden, Recipe::kChannels, Recipe::kChannels / 8>;
  using Exchange = TileExchange<typename Recipe::Partials>;
  constexpr int kAhead = kStages - kLag;
  struct Shared {
    typename Projection::Slots stages[kStages][kStreams];
    typename Projection::WarpSums warp_sums[2];
    Quad pre_mix[2][kTileTokens];
    typename Projection::Slots outputs[kAhead][1];
  };
  Shared& shared = dynamic_shared<Shared>();

  Projection projection(tokens);
  const int tiles = projection.tile_count();
  const auto start_tile = [&](int turn) {
    projection.start_copies(residual, turn, shared.stages[u32(turn) % kStages]);
    if constexpr (kWithPost)
      projection.start_copies(previous.output, turn, shared.outputs[u32(turn) % kAhead]);
    commit_async_copies();
  };
  PostMix<kStreams> post_mixes[2];
  const auto load_post_mixes = [&](int turn) {
#pragma unroll
    for (int half = 0; half < 2 * kWithPost; ++half) {
      const i64 token = min(projection.token(turn, half), tokens - 1);
      post_mixes[half] = PostMix<kStreams>::of(previous.post_mix, previous.comb_mix, token);
    }
  };

  // The workspace arrives uninitialised, so the first barrier parts marking it from reading it.
  GridBarrier barrier;
  const bool leads = threadIdx.x == 0;
  if (warp_index() == 0) {
    for (int turn = 0; turn < tiles; ++turn)
      Exchange::mark_pending(partials, projection.slice, projection.first_token(turn));
    __syncwarp();
  }
  start_tile(0);
  load_post_mixes(0);
  projection.load_weights(weights);
  if (leads) barrier.arrive();
#pragma unroll
  for (int turn = 1; turn < kAhead; ++turn) start_tile(turn);
  const int own_channel = threadIdx.x % kStreams;
  const float own_scale = recipe.parameters.scale[0], own_base = recipe.parameters.base[own_channel];

#pragma unroll 1
  for (int turn = 0; turn < tiles + kLag; ++turn) {
    const int old = turn - kLag;
    typename Projection::Runs runs[2];
    if (turn < tiles) {
      auto& stage = shared.stages[u32(turn) % kStages];
      wait_async_copies<kAhead - 1>();
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        runs[half] = projection.read(stage, half);
        if (!kWithPost || !projection.exists(turn, half)) continue;
        runs[half] =
            post_mixes[half].apply(shared.outputs[u32(turn) % kAhead][0][half][threadIdx.x], runs[half]);
        store_runs<kHidden>(previous.residual_out, projection.token(turn, half), projection.column,
                            runs[half]);
#pragma unroll
        for (int i = 0; i < kStreams; ++i) stage[i][half][threadIdx.x] = runs[half][i];
      }
      load_post_mixes(turn + 1);
    }

    Exchange exchange;
    if (old >= 0) exchange.request(partials, projection.first_token(old));
    if (turn < tiles) projection.project(runs[0], runs[1], shared.warp_sums[turn % 2]);
    if (old >= 0) {
      const Quad total = exchange.total(partials, projection.first_token(old));
      const float square_sum = __shfl_xor_sync(kFullWarp, total[0], kChains);
      float product = total[0];
#pragma unroll
      for (int i = 1; i < kStreams; ++i) product = own_channel == i ? total[i] : product;
      const float logit = __fmul_rn(product, recipe.normaliser(square_sum));
      if (threadIdx.x % (2 * kChains) - kChains < kStreams) {
        shared.pre_mix[turn % 2][Exchange::row()][own_channel] =
            recipe.parameters.pre(recipe.parameters.affine(logit, own_scale, own_base));
      }
    }
    if (leads && old == -1) barrier.wait();
    __syncthreads();

    if (turn < tiles) projection.publish(shared.warp_sums[turn % 2], turn, partials);
    if (leads && turn == max(tiles, kLag - 1)) barrier.arrive();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (old < 0 || !projection.exists(old, half)) continue;
      const auto mix = load<kStreams>(shared.pre_mix[turn % 2][projection.row(half)].items);
      store(layer_input + projection.token(old, half) * kHidden + projection.column,
            collapse(projection.read(shared.stages[u32(old) % kStages], half), mix));
    }
    start_tile(turn + kAhead);
  }

  if (leads) barrier.wait();
  const int batch = min(ceil_div(tokens, gridDim.x), i64{kSliceThreads / 2});
  for (i64 first = i64{blockIdx.x} * batch; first < tokens; first += i64{gridDim.x} * batch) {
    __syncthreads();
    recipe.make_mixes(partials, first, min(tokens - first, i64{batch}), shared.warp_sums[0][0], mixes);
  }
}
