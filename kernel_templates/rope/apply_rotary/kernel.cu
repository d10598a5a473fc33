// Rotates the pairs of each query and key head in place, by the angles of its token's position.
//
// A thread takes one run of pairs in a few heads of a token, so that they share its cosines and sines. Memory
// bounds the speed.
#include <cukiln/device/convert.cuh>
#include <cukiln/device/faults.cuh>

#include "rope/apply_rotary/arguments.cuh"

using namespace cukiln;
using namespace cukiln::rope;

template <class T, class Position, int kQueryHeads, int kKeyHeads, int kSize, bool kInterleaved, int kRun,
          int kOwnHeads, bool kAligned, int kThreads>
__global__ void __launch_bounds__(kThreads) apply_rotary(const __grid_constant__ RotaryArguments at) {
  constexpr u32 kHeads = kQueryHeads + kKeyHeads, kLanes = kSize / 2 / kRun,
                kTeams = ceil_div(kHeads, kOwnHeads);
  constexpr int kAlignment = kAligned ? 16 : sizeof(T), kTableAlignment = kAligned ? 16 : 4;
  const i64 batch = blockIdx.y, token = u64(global_thread_index()) / (kTeams * kLanes);
  const u32 member = u64(global_thread_index()) % (kTeams * kLanes);
  const int pair = member % kLanes * kRun;
  if (token >= at.tokens) return;
  const auto head_of = [&](int i) { return member / kLanes + i * kTeams; };
  const auto run_of = [&](int i, int half) {
    const bool is_query = kKeyHeads == 0 || head_of(i) < kQueryHeads;
    const Heads& heads = is_query ? at.query : at.key;
    return static_cast<T*>(heads.data) + batch * heads.batch_stride + token * heads.token_stride +
           (head_of(i) - (is_query ? 0 : kQueryHeads)) * heads.head_stride +
           (kInterleaved ? 2 * pair : pair + half * (kSize / 2));
  };

  const i64 given = at.positions == nullptr
                        ? token
                        : static_cast<const Position*>(
                              at.positions)[batch * at.positions_batch_stride + token * at.positions_stride];
  // Interleaved pairs lie in one piece, and the others in one for each half of the head.
  constexpr int kPieces = kInterleaved ? 1 : 2, kPiece = 2 * kRun / kPieces;
  using Pieces = Vector<Vector<T, kPiece>, kPieces>;
  Pieces runs[kOwnHeads];
#pragma unroll
  for (int i = 0; i < kOwnHeads; ++i) {
#pragma unroll
    for (int half = 0; half < kPieces && head_of(i) < kHeads; ++half)
      runs[i][half] = load<kPiece, kAlignment>(run_of(i, half));
  }
  if (given < -at.offset) return;
  if (given >= at.table_rows - at.offset) return report(at.faults, FaultCause::bad_index);
  const float* angles = at.table + (given + at.offset) * at.table_stride + pair;
  const auto cosines = load<kRun, kTableAlignment>(angles),
             sines = load<kRun, kTableAlignment>(angles + kSize / 2);

#pragma unroll
  for (int i = 0; i < kOwnHeads; ++i) {
    if (head_of(i) >= kHeads) break;
    Vector<float, 2 * kRun> values = widen(bit_cast<Vector<T, 2 * kRun>>(runs[i]));
#pragma unroll
    for (int j = 0; j < kRun; ++j) {
      float &first = values[kInterleaved ? 2 * j : j], &second = values[kInterleaved ? 2 * j + 1 : kRun + j];
      const float a = first, b = second, sine = sines[j] * at.sine_sign;
      first = __fmaf_rn(a, cosines[j], -__fmul_rn(b, sine));
      second = __fmaf_rn(a, sine, __fmul_rn(b, cosines[j]));
    }
    const auto rotated = bit_cast<Pieces>(narrow<T>(values));
#pragma unroll
    for (int half = 0; half < kPieces; ++half) store<kAlignment>(run_of(i, half), rotated[half]);
  }
}
