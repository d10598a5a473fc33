// Copies each token's row, and its scales if there are any, to all its rows in the expert-major buffer, and
// zeroes the padding rows.
//
// A warp holds one piece of a token's row in registers, kUnroll words a lane, and writes it once for each
// slot. It also clears that piece of a few padding rows. Memory traffic bounds the speed.
//
// Column-major scales would be written a word at a time that way, which costs L2 a fifth of its speed. Many
// of them are gathered instead: `note_tokens` leaves each row's token where its scales will go, and the first
// blocks of the copy then take 32 neighbouring rows to a warp.
#include <cukiln/device/vector.cuh>
#include "moe/ids.cuh"

using namespace cukiln;
using namespace cukiln::moe;

/// A warp's piece of a row of `kLength` words.
template <class Word, int kLength, int kPerLane>
struct Piece {
  Word words[larger(kPerLane, 1)] = {};

  template <class Visit>
  static CUKILN_DEVICE void for_each(int piece, Visit visit) {
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      const int column = (piece * kPerLane + i) * kWarpSize + lane_index();
      if (column < kLength) visit(i, column);
    }
  }
  CUKILN_DEVICE void read(int piece, const Word* row, i64 stride = 1) {
    for_each(piece, [&](int i, int column) { words[i] = __ldcg(row + column * stride); });
  }
  CUKILN_DEVICE void write(int piece, Word* row, i64 stride = 1) const {
    for_each(piece, [&](int i, int column) { row[column * stride] = words[i]; });
  }
};

/// Reads past L1, since it may run before the wait for `note_tokens`.
template <class Word, int kWords, int kUnroll, int kScales, int kTopk>
CUKILN_DEVICE void copy_piece(const ExpandArguments& arguments, u64 warp) {
  constexpr u32 kPieces = ceil_div(kWords, kUnroll * kWarpSize);
  using Data = Piece<Word, kWords, kUnroll>;
  using Scales = Piece<u32, kScales, ceil_div(kScales, int(kPieces) * kWarpSize)>;
  const int lane = lane_index();
  const i64 token = warp / kPieces;
  const int piece = warp % kPieces;
  const bool has_token = token < arguments.tokens;

  Data data;
  Scales scales;
  const auto read = [&] {
    data.read(piece, reinterpret_cast<const Word*>(arguments.x + token * arguments.x_stride_bytes));
    scales.read(piece, arguments.sf + token * arguments.sf_strides[0], arguments.sf_strides[1]);
  };
  const auto write = [&](i64 row, const Data& row_data, const Scales& row_scales) {
    row_data.write(piece, reinterpret_cast<Word*>(arguments.out) + row * kWords);
    row_scales.write(piece, arguments.out_sf + row * arguments.out_sf_strides[0],
                     arguments.out_sf_strides[1]);
  };
  const auto read_rows = [&](int first) {
    const int* const address = &at_slot(arguments.token_topk_to_pos, token, first + lane);
    return has_token && first + lane < kTopk ? __ldcg(address) : -1;
  };

  // Reading without knowing whether the token has a row saves a trip to memory. It is wasteful only where
  // most tokens have none, and then the buffer is the shorter.
  bool is_read = has_token && arguments.capacity >= arguments.tokens;
  if (is_read) read();
  int given = read_rows(0);
  const i64 first_checked = token * arguments.rows_per_token;
  const bool checks = lane < arguments.rows_per_token && first_checked + lane < arguments.capacity;
  const int expert = checks ? __ldcg(arguments.pos_to_expert + first_checked + lane) : 0;

#pragma unroll 1
  for (int next = kWarpSize;; next += kWarpSize) {
    const int row = checked_id(given, arguments.capacity, arguments.faults);
    u32 slots = __ballot_sync(kFullWarp, row >= 0);
    if (slots != 0 && !is_read) read(), is_read = true;
    while (slots != 0) write(__shfl_sync(kFullWarp, row, take_lane(slots)), data, scales);
    if (next >= kTopk) break;
    given = read_rows(next);
  }
  u32 padding = __ballot_sync(kFullWarp, checks && (expert < 0 || arguments.tokens == 0));
  while (padding != 0) write(first_checked + take_lane(padding), Data{}, Scales{});
}

template <int kRowBytes, int kWordBytes, int kUnroll, int kScales, int kTopk, int kThreads>
__global__ void __launch_bounds__(kThreads) expand_to_fused(ExpandArguments arguments) {
  wait_for_earlier_kernels();
  let_next_kernel_start();
  copy_piece<typename detail::Word<kWordBytes>::Type, kRowBytes / kWordBytes, kUnroll, kScales, kTopk>(
      arguments, u64(global_thread_index()) / kWarpSize);
}

/// Writes each row's token over the first of each run of its column-major scales.
template <int kScales, int kTopk, int kThreads>
__global__ void __launch_bounds__(kThreads) note_tokens(ExpandArguments arguments) {
  wait_for_earlier_kernels();
  let_next_kernel_start();
  const u64 slot = global_thread_index();
  if (slot >= u64(arguments.tokens) * kTopk) return;
  const u32 row = at_flat_slot<kTopk>(arguments.token_topk_to_pos, slot);
  if (row >= arguments.capacity) return;
  for (int column = 0; column < kScales; column += kGatheredScales) {
    arguments.out_sf[row + column * arguments.out_sf_strides[1]] = slot / kTopk;
  }
}

/// A lane fetches one run of one row's scales.
template <int kScales>
CUKILN_DEVICE void gather_scales(const ExpandArguments& arguments, u32 warp) {
  constexpr u32 kRuns = ceil_div(kScales, kGatheredScales);
  const i64 row = i64{warp / kRuns} * kWarpSize + lane_index();
  const int first = warp % kRuns * kGatheredScales;
  if (row >= arguments.capacity) return;
  u32* const out = arguments.out_sf + row + first * arguments.out_sf_strides[1];
  // A row that no slot names holds anything.
  const u32 token = *out;
  const bool has_token = token < arguments.tokens & arguments.pos_to_expert[row] >= 0;
  const u32* const source = arguments.sf + token * arguments.sf_strides[0] + first * arguments.sf_strides[1];
  u32 words[kGatheredScales];
#pragma unroll
  for (int i = 0; i < smaller(kGatheredScales, kScales); ++i) {
    words[i] = has_token && first + i < kScales ? source[i * arguments.sf_strides[1]] : 0;
  }
#pragma unroll
  for (int i = 0; i < smaller(kGatheredScales, kScales); ++i) {
    if (first + i < kScales) out[i * arguments.out_sf_strides[1]] = words[i];
  }
}

/// Follows `note_tokens`, which has waited for the inputs.
template <int kRowBytes, int kWordBytes, int kUnroll, int kScales, int kTopk, int kThreads>
__global__ void __launch_bounds__(kThreads)
    expand_and_gather(ExpandArguments arguments, u32 gathering_blocks) {
  constexpr int kWarps = kThreads / kWarpSize;
  let_next_kernel_start();
  if (blockIdx.x < gathering_blocks) {
    wait_for_earlier_kernels();
    gather_scales<kScales>(arguments, blockIdx.x * kWarps + warp_index());
  } else {
    copy_piece<typename detail::Word<kWordBytes>::Type, kRowBytes / kWordBytes, kUnroll, 0, kTopk>(
        arguments, u64{blockIdx.x - gathering_blocks} * kWarps + warp_index());
  }
}
