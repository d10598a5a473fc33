// The recurrence of either rule, a token at a time in f32, for sequences of one or a few tokens.
//
// A warp holds a band of value rows of one head's state, with all their key channels, and works out each
// token's q, k and decay for itself, so warps never meet. A block is the fewest warps whose bands are
// contiguous in memory. The state is read once and written once for each slot, and that bounds the speed.
#include "delta/decode/band.cuh"

using namespace cukiln;
using namespace cukiln::delta;

/// A run as it was loaded. Kept as words, it is not taken apart, and so not waited for, until it is used.
template <class T, int kCount>
struct Loaded {
  static constexpr int kWords = kCount * sizeof(T) / sizeof(u32);
  Vector<u32, kWords> words;

  static CUKILN_DEVICE Loaded from(const T* source) {
    return {load<kWords>(reinterpret_cast<const u32*>(source))};
  }
  CUKILN_DEVICE Vector<float, kCount> values() const { return widen(bit_cast<Vector<T, kCount>>(words)); }
};

template <class T>
struct Loaded<T, 1> {
  T value;

  static CUKILN_DEVICE Loaded from(const T* source) { return {*source}; }
  CUKILN_DEVICE Vector<float, 1> values() const { return {value}; }
};

/// A lane's part of one token.
template <class T, class Gates, class Beta, int kChannels>
struct Token {
  Loaded<T, kChannels> q, k;
  Gates g;
  T v;
  Beta beta;
};

/// By a warp, for one band of one head.
template <class Rows, int kHead, Gate kGate, bool kScalarGate, class T, class G, class Beta,
          bool kBetaPerChannel, class State>
CUKILN_DEVICE void decode_band(const Problem& problem, const Integers& accepted_tokens, bool is_in_place,
                               bool writes_every_token, Rows band, int sequence, int head, int key_head) {
  constexpr int kOwn = Rows::kOwnChannels;
  constexpr int kOwnGates = kScalarGate ? 1 : kOwn;
  using Gates = Loaded<G, kOwnGates>;
  const int channel = lane_index() * kOwn;
  const bool writes_outputs = Rows::leads_own_row();
  const Span span = span_of(problem, sequence);
  const int value = band.first_row + Rows::own_row();
  const auto output_of = [&](int token) -> T& {
    return row_of<T>(problem.out, span.batch, token, head)[value];
  };

  // Memory latency bounds a small batch, so nothing is used until every load has started.
  const auto read_token = [&](int token) {
    return Token<T, Gates, Beta, kOwn>{
        Loaded<T, kOwn>::from(row_of<T>(problem.q, span.batch, token, key_head) + channel),
        Loaded<T, kOwn>::from(row_of<T>(problem.k, span.batch, token, key_head) + channel),
        Gates::from(row_of<G>(problem.g, span.batch, token, head) + (kScalarGate ? 0 : channel)),
        row_of<T>(problem.v, span.batch, token, head)[value],
        row_of<Beta>(problem.beta, span.batch, token, head)[kBetaPerChannel ? value : 0]};
  };
  Token<T, Gates, Beta, kOwn> upcoming{};
  if (span.begin < span.end) upcoming = read_token(span.begin);
  Vector<float, kOwnGates> biases{};
  if (problem.dt_bias != nullptr)
    biases = load<kOwnGates, 4>(problem.dt_bias + (kScalarGate ? head : head * kHead + channel));
  const float a_log = a_log_of(problem, head);

  const i64 accepted = accepted_tokens.data != nullptr ? integer_at(accepted_tokens, sequence) : 1;
  const int columns = larger(problem.initial.indices.columns, 1);
  const State* const initial = accepted >= 1 && accepted <= columns
                                   ? state_of<State, kHead>(problem.initial, sequence, head, accepted - 1)
                                   : nullptr;
  if (is_in_place && (initial == nullptr || span.begin == span.end)) {
#pragma unroll 1
    for (int token = span.begin; token < span.end && writes_outputs; ++token) output_of(token) = T{};
    return;
  }
  if (initial != nullptr) band.read(initial);

#pragma unroll 1
  for (int token = span.begin; token < span.end; ++token) {
    const auto q = upcoming.q.values();
    const auto k = upcoming.k.values();
    auto decays = upcoming.g.values();
    const float v = upcoming.v;
    const float beta = upcoming.beta;
    if (token + 1 < span.end) upcoming = read_token(token + 1);
    const QueryAndKey<kOwn> query_and_key(problem, q, k);
#pragma unroll
    for (int i = 0; i < kOwnGates; ++i)
      decays[i] = decay_of(log_decay_of<kGate>(decays[i] + biases[i], __expf(a_log), problem.lower_bound));

    const float output = band.step(query_and_key, decays, v, activate_beta(problem, beta));
    if (writes_outputs) output_of(token) = T(output);
    if (writes_every_token && token - span.begin < columns) {
      band.write(state_of<State, kHead>(problem.final, sequence, head, token - span.begin));
    }
  }
  if (!writes_every_token) band.write(state_of<State, kHead>(problem.final, sequence, head));
}

/// On an SM. Left alone, the compiler takes registers for 12, and a few hundred heads then need a second
/// wave. Taller bands and f32 tokens would spill.
template <class T, int kWarpRows>
constexpr int kResidentWarps = sizeof(T) == 2 && kWarpRows <= 16 ? 16 : 0;

template <int kHead, Gate kGate, bool kScalarGate, class T, class G, class Beta, bool kBetaPerChannel,
          class State, bool kValueFirst, int kWarpRows>
__global__ void __launch_bounds__((kValueFirst ? 1 : kHead / kWarpRows) * kWarpSize,
                                  kValueFirst ? kResidentWarps<T, kWarpRows> : 0)
    delta_decode(const __grid_constant__ Problem problem, const __grid_constant__ Integers accepted_tokens,
                 bool is_in_place, bool writes_every_token) {
  using Rows = Band<kHead, State, kValueFirst, kWarpRows>;
  constexpr int kBands = kHead / kWarpRows;
  const u32 band_index =
      blockIdx.x * (kValueFirst ? 1 : kBands) + (kValueFirst ? 0 : __shfl_sync(kFullWarp, warp_index(), 0));
  const int sequence = band_index / kBands / problem.value_heads;
  const int head = band_index / kBands % problem.value_heads;
  const int key_head = static_cast<u32>(head) / problem.value_heads_per_key_head;
  wait_for_earlier_kernels();
  let_next_kernel_start();

  if (sequence < problem.sequences) {
    decode_band<Rows, kHead, kGate, kScalarGate, T, G, Beta, kBetaPerChannel, State>(
        problem, accepted_tokens, is_in_place, writes_every_token, Rows::numbered(band_index % kBands),
        sequence, head, key_head);
  }
  // A further warp checks each sequence, so that no working one waits for it. The barrier keeps that code
  // behind theirs, since a jump over it would miss the instruction cache.
  __syncwarp();
  const u32 checked = band_index - problem.sequences * problem.value_heads * kBands;
  if (checked >= problem.sequences) return;
  check_sequence(problem, checked, span_of(problem, checked),
                 accepted_tokens.data != nullptr ? integer_at(accepted_tokens, checked) : 1,
                 writes_every_token);
}
