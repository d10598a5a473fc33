// Copies each token's row, and its scales if there are any, to all its rows in the expert-major buffer, and
// zeroes the padding rows.
//
// A warp holds one piece of a token's row in registers, kUnroll words a lane, and writes it once for each
// slot. It also clears that piece of a few padding rows. Memory traffic bounds the speed.
#include "device/vector.cuh"
#include "moe/ids.cuh"

using namespace cukiln;
using namespace cukiln::moe;

/// A warp's piece of a row of `kLength` words.
template <class Word, int kLength, int kPerLane, int kHint = 0>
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
    for_each(piece, [&](int i, int column) {
      words[i] = kHint & 1 ? __ldcs(row + column * stride) : row[column * stride];
    });
  }
  CUKILN_DEVICE void write(int piece, Word* row, i64 stride = 1) const {
    for_each(piece, [&](int i, int column) {
      if (kHint & 2)
        __stcs(row + column * stride, words[i]);
      else
        row[column * stride] = words[i];
    });
  }
};

template <int kRowBytes, int kWordBytes, int kUnroll, int kScales, int kTopk, int kThreads, int kHint>
__global__ void __launch_bounds__(kThreads) expand_to_fused(ExpandArguments arguments) {
  using Word = typename detail::Word<kWordBytes>::Type;
  constexpr int kWords = kRowBytes / kWordBytes;
  constexpr u32 kPieces = ceil_div(kWords, kUnroll * kWarpSize);
  using Data = Piece<Word, kWords, kUnroll, kHint>;
  using Scales = Piece<u32, kScales, ceil_div(kScales, int(kPieces) * kWarpSize)>;
  const int lane = lane_index();
  const i64 token = u64(global_thread_index()) / kWarpSize / kPieces;
  const int piece = u64(global_thread_index()) / kWarpSize % kPieces;
  const bool has_token = token < arguments.tokens;
  wait_for_earlier_kernels();
  let_next_kernel_start();

  Data data;
  Scales scales;
  const auto read = [&] {
    data.read(piece, reinterpret_cast<const Word*>(arguments.x + token * arguments.x_stride_bytes));
    scales.read(piece, arguments.sf + token * arguments.sf_strides[0], arguments.sf_strides[1]);
  };
  const auto write = [&](i64 row, const Data& row_data, const Scales& row_scales) {
    row_data.write(piece, reinterpret_cast<Word*>(arguments.out + row * kRowBytes));
    row_scales.write(piece, arguments.out_sf + row * arguments.out_sf_strides[0],
                     arguments.out_sf_strides[1]);
  };
  const auto read_rows = [&](int first) {
    return has_token && first + lane < kTopk ? at_slot(arguments.token_topk_to_pos, token, first + lane) : -1;
  };

  int given = read_rows(0);
  const i64 first_checked = token * arguments.rows_per_token;
  const bool checks = lane < arguments.rows_per_token && first_checked + lane < arguments.capacity;
  const int expert = checks ? arguments.pos_to_expert[first_checked + lane] : 0;
  // Reading without knowing whether the token has a row saves a trip to memory. It is wasteful only where
  // most tokens have none, and then the buffer is the shorter.
  bool is_read = has_token && arguments.capacity >= arguments.tokens;
  if (is_read) read();

#pragma unroll 1
  for (int next = kWarpSize;; next += kWarpSize) {
    const int row = checked_id(given, arguments.capacity, arguments.status);
    u32 slots = __ballot_sync(kFullWarp, row >= 0);
    if (slots != 0 && !is_read) read(), is_read = true;
    while (slots != 0) write(__shfl_sync(kFullWarp, row, take_lane(slots)), data, scales);
    if (next >= kTopk) break;
    given = read_rows(next);
  }
  u32 padding = __ballot_sync(kFullWarp, checks && (expert < 0 || arguments.tokens == 0));
  while (padding != 0) write(first_checked + take_lane(padding), Data{}, Scales{});
}
