// A short causal convolution of whole sequences.
//
// A warp takes 32 runs of channels, and either one sequence's edge or a tile of the body; see run.cuh. It
// loads the whole tile before it looks where sequences begin. Memory bounds the speed.
#include "conv/run.cuh"

using namespace cukiln;
using namespace cukiln::conv;

template <class R>
CUKILN_DEVICE typename R::Stored result_of(const R& run, const typename R::Window& inputs) {
  auto sums = run.sum(inputs);
#pragma unroll
  for (int i = 0; i < R::kSize && R::kSilu; ++i) sums[i] = logistic<true>(sums[i]).value;
  return narrow<typename R::T>(sums);
}

template <class R>
CUKILN_DEVICE void convolve_edge(const Convolution& conv, const ForwardArguments& at, const R& run,
                                 int index) {
  if (!run.is_live) return;
  const bool reports = run.channel == 0;
  const Sequence sequence = sequence_at(conv, index, reports);
  const int kept = at.final.data != nullptr ? at.final.columns : 0;
  run.prefetch(conv.x, sequence, 0, R::kHistory);
  run.prefetch(conv.x, sequence, sequence.length - kept, kept);
  const i64 read = slot_of(conv, at.read, index, reports),
            written = slot_of(conv, at.written, index, reports);

  typename R::Window inputs;
#pragma unroll 1
  for (int position = -R::kHistory; position < min(R::kHistory, sequence.length); ++position) {
    inputs.push(run.input(conv, sequence, at.initial, read, position));
    if (position >= 0)
      store_global(run.address(at.out, sequence.row, sequence.begin + position), result_of(run, inputs));
  }
  // In this order, a short sequence reads each old column before it is overwritten.
#pragma unroll 1
  for (int column = 0; column < kept && written >= 0; ++column)
    run.write_state(at.final, written, column,
                    run.input(conv, sequence, at.initial, read, sequence.length - kept + column));
}

template <int kTileTokens, class R>
CUKILN_DEVICE void convolve_tile(const Convolution& conv, const ForwardArguments& at, const R& run, int row,
                                 int first) {
  using T = typename R::T;
  using Word = typename R::Word;
  const T* source = run.address(conv.x, row, first - R::kHistory);
  Word earlier[R::kHistory];
  Vector<Word, kTileTokens> tile;
#pragma unroll
  for (int i = 0; i < R::kHistory; ++i, source += conv.x.token_stride)
    earlier[i] = R::read_if(first > 0, source);
  if (R::kSize == 1 && conv.x.token_stride == 1 && first + kTileTokens <= conv.tokens &&
      reinterpret_cast<u64>(source) % 16 == 0) {
    tile = load<kTileTokens>(reinterpret_cast<const Word*>(source));
  } else {
#pragma unroll
    for (int i = 0; i < kTileTokens; ++i, source += conv.x.token_stride)
      tile[i] = R::read_if(i < conv.tokens - first, source);
  }

  static_assert(kTileTokens >= R::kHistory && kTileTokens <= kWarpSize, "each lane places one token");
  const int token = first + lane_index() % kTileTokens;
  const Place place = place_of(conv, token);
  const bool is_inner = place.tokens_before >= R::kHistory;
  const u32 inner = __ballot_sync(kFullWarp, is_inner);
  const u32 loose =
      __ballot_sync(kFullWarp, lane_index() < kTileTokens && place.tokens_left == 0 && token < conv.tokens);
  if (!run.is_live) return;

  T* destination = run.address(at.out, row, first);
  typename R::Window inputs;
#pragma unroll
  for (const Word& input : earlier) inputs.push(R::values_of(input));
#pragma unroll
  for (int i = 0; i < kTileTokens; ++i, destination += at.out.token_stride) {
    inputs.push(R::values_of(tile[i]));
    const auto result = result_of(run, inputs);
    if ((inner >> i & 1) != 0) store_global(destination, result);
  }
#pragma unroll 1
  for (u32 rest = loose; rest != 0; rest &= rest - 1)
    store_global(run.address(at.out, row, first + __ffs(rest) - 1), typename R::Stored{});
}

/// A block's warps take the same channels, so that L1 serves their weights and the tokens that tiles share.
template <class R, int kTileTokens, int kBlocksOnSm>
__global__ void __launch_bounds__(kThreads, kBlocksOnSm)
    causal_fwd(const __grid_constant__ Convolution conv, const __grid_constant__ ForwardArguments at) {
  const u32 item =
      blockIdx.x / R::warps_of(conv) * (kThreads / kWarpSize) + __shfl_sync(kFullWarp, warp_index(), 0);
  const u32 row_tiles = max(ceil_div(conv.tokens, kTileTokens), 1);
  wait_for_earlier_kernels();
  let_next_kernel_start();
  const R run(conv, blockIdx.x % R::warps_of(conv));
  if (item < conv.sequences) return convolve_edge(conv, at, run, item);
  const u32 tile = item - conv.sequences;
  if (tile / row_tiles < conv.batch)
    convolve_tile<kTileTokens>(conv, at, run, tile / row_tiles, tile % row_tiles * kTileTokens);
}
