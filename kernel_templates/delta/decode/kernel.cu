// The recurrence of either rule, a token at a time in f32, for sequences of one or a few tokens.
//
// A warp holds a band of value rows of one head's state, with all their key channels, and works out each
// token's q, k and decay for itself, so warps never meet. A block is the fewest warps whose bands are
// contiguous in memory. The state is read once and written once for each slot, and that bounds the speed.
#include <cukiln/device/convert.cuh>
#include <cukiln/device/reduce.cuh>
#include "delta/problem.cuh"

using namespace cukiln;
using namespace cukiln::delta;

/// A lane's part of the band. Its runs follow the axis that is contiguous in memory.
template <int kHead, class State, bool kValueFirst, int kWarpRows>
struct Band {
  static constexpr int kLanesAcrossRows = kValueFirst ? 1 : kWarpRows / 4;
  static constexpr int kRows = kWarpRows / kLanesAcrossRows;
  static constexpr int kLanesPerRow = kWarpSize / kRows;
  /// A lane activates kOwnChannels channels of a token, and gets the rest of kChannels from its neighbours.
  static constexpr int kOwnChannels = kHead / kWarpSize;
  static constexpr int kChannels = kOwnChannels * kLanesAcrossRows;
  static constexpr int kRuns = kValueFirst ? kRows : kChannels;
  static constexpr int kRun = kValueFirst ? kChannels : kRows;

  int first_row;
  Vector<float, kRun> runs[kRuns];

  CUKILN_DEVICE float& at(int row, int channel) {
    return kValueFirst ? runs[row][channel] : runs[channel][row];
  }

  CUKILN_DEVICE int offset_of(int run) const {
    const int first_channel = lane_index() / kLanesAcrossRows * kChannels;
    return kValueFirst ? (first_row + run) * kHead + first_channel
                       : (first_channel + run) * kHead + first_row;
  }
  CUKILN_DEVICE void read(const State* source) {
#pragma unroll
    for (int run = 0; run < kRuns; ++run) runs[run] = widen(load<kRun>(source + offset_of(run)));
  }
  CUKILN_DEVICE void write(State* destination) const {
    if (destination == nullptr) return;
#pragma unroll
    for (int run = 0; run < kRuns; ++run)
      store_global(destination + offset_of(run), narrow<State>(runs[run]));
  }

  static CUKILN_DEVICE float of_channel(const Vector<float, kOwnChannels>& own, int channel) {
    if constexpr (kLanesAcrossRows == 1) return own[channel];
    return __shfl_sync(kFullWarp, own[channel % kOwnChannels], channel / kOwnChannels, kLanesAcrossRows);
  }

  /// Of its kRows rows, the one whose sums a lane gets.
  static CUKILN_DEVICE int own_row() { return lane_index() / kLanesPerRow; }
  static CUKILN_DEVICE float of_row(float own, int row) {
    return __shfl_sync(kFullWarp, own, row * kLanesPerRow + lane_index() % kLanesAcrossRows);
  }
  /// The sum of `own_row` over all channels. At each exchange a lane hands over half of its rows.
  static CUKILN_DEVICE float sum_over_channels(Vector<float, kRows> parts) {
#pragma unroll
    for (int distance = kWarpSize / 2; distance >= kLanesAcrossRows; distance /= 2) {
      const int kept = distance / kLanesPerRow;
      const bool is_upper = (lane_index() & distance) != 0;
      if (kept == 0) parts[0] += __shfl_xor_sync(kFullWarp, parts[0], distance);
#pragma unroll
      for (int i = 0; i < kRows / 2; ++i) {
        if (i >= kept) continue;
        const float handed_over = is_upper ? parts[i] : parts[kept + i];
        parts[i] =
            (is_upper ? parts[kept + i] : parts[i]) + __shfl_xor_sync(kFullWarp, handed_over, distance);
      }
    }
    return parts[0];
  }
};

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

template <int kCount>
CUKILN_DEVICE float dot_over_warp(const Vector<float, kCount>& a, const Vector<float, kCount>& b) {
  float sum = 0;
#pragma unroll
  for (int i = 0; i < kCount; ++i) sum += a[i] * b[i];
  return reduce_lanes(sum, Sum{});
}

/// By a further warp for each sequence, so that no working one waits for it. A sequence that starts from
/// padding is padding throughout.
CUKILN_DEVICE void check_sequence(const Problem& problem, int sequence, const Span& span, i64 accepted,
                                  bool writes_every_token) {
  check_span(problem, sequence);
  const Integers& slots = problem.initial.indices;
  if (span.begin == span.end || slots.data == nullptr || accepted < 1) return;
  const int columns = larger(slots.columns, 1);
  const int column = min(accepted, i64{columns}) - 1;
  const i64 first = integer_at(slots, sequence, column);
  if (first < 0 || first == problem.initial.padding) return;
  const int written = writes_every_token ? span.end - span.begin : 0;
  if (first >= problem.initial.slots || accepted > columns || written > columns)
    return report(problem.faults, FaultCause::bad_slot);
#pragma unroll 1
  for (int token = lane_index(); token < written; token += kWarpSize)
    check_slot(problem, problem.final, sequence, token);
}

template <int kHead, Gate kGate, bool kScalarGate, class T, class G, class Beta, bool kBetaPerChannel,
          class State, bool kValueFirst, int kWarpRows>
__global__ void __launch_bounds__((kValueFirst ? 1 : kHead / kWarpRows) * kWarpSize)
    delta_decode(const __grid_constant__ Problem problem, const __grid_constant__ Integers accepted_tokens,
                 bool is_in_place, bool writes_every_token) {
  using Rows = Band<kHead, State, kValueFirst, kWarpRows>;
  constexpr int kOwn = Rows::kOwnChannels;
  constexpr int kBands = kHead / kWarpRows;
  constexpr int kOwnGates = kScalarGate ? 1 : kOwn;
  using Gates = Loaded<G, kOwnGates>;
  const u32 band_index =
      blockIdx.x * (kValueFirst ? 1 : kBands) + (kValueFirst ? 0 : __shfl_sync(kFullWarp, warp_index(), 0));
  const int sequence = band_index / kBands / problem.value_heads;
  const int head = band_index / kBands % problem.value_heads;
  const int key_head = static_cast<u32>(head) / problem.value_heads_per_key_head;
  const int channel = lane_index() * kOwn;
  const bool writes_outputs = lane_index() % Rows::kLanesPerRow < Rows::kLanesAcrossRows;
  wait_for_earlier_kernels();
  let_next_kernel_start();

  if (sequence >= problem.sequences) {
    const int checked = band_index - problem.sequences * problem.value_heads * kBands;
    if (checked >= problem.sequences) return;
    return check_sequence(problem, checked, span_of(problem, checked),
                          accepted_tokens.data != nullptr ? integer_at(accepted_tokens, checked) : 1,
                          writes_every_token);
  }
  const Span span = span_of(problem, sequence);
  Rows band{static_cast<int>(band_index % kBands * kWarpRows +
                             lane_index() % Rows::kLanesAcrossRows * Rows::kRows)};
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
    auto q = upcoming.q.values();
    auto k = upcoming.k.values();
    auto decays = upcoming.g.values();
    const float v = upcoming.v;
    const float beta = upcoming.beta;
    if (token + 1 < span.end) upcoming = read_token(token + 1);
    const auto inverse_norm = [&](const auto& x) {
      const float squared = dot_over_warp(x, x);
      return problem.normalises ? rsqrtf(squared + kNormEpsilon) : 1.0F;
    };
    const float query_scale = problem.scale * inverse_norm(q);
    const float key_scale = inverse_norm(k);
    const float overlap = dot_over_warp(q, k) * query_scale * key_scale;
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      q[i] *= query_scale;
      k[i] *= key_scale;
    }
#pragma unroll
    for (int i = 0; i < kOwnGates; ++i)
      decays[i] = decay_of(log_decay_of<kGate>(decays[i] + biases[i], __expf(a_log), problem.lower_bound));

    // The query reads the state before the update, so that both sums cross the lanes at once.
    Vector<float, Rows::kRows> remembered{}, outputs{};
    Vector<float, Rows::kChannels> keys;
#pragma unroll
    for (int i = 0; i < Rows::kChannels; ++i) {
      float decay = decays[0];
      if constexpr (!kScalarGate) decay = Rows::of_channel(decays, i);
      const float query = Rows::of_channel(q, i);
      keys[i] = Rows::of_channel(k, i);
#pragma unroll
      for (int row = 0; row < Rows::kRows; ++row) {
        band.at(row, i) *= decay;
        remembered[row] += band.at(row, i) * keys[i];
        outputs[row] += band.at(row, i) * query;
      }
    }
    const float own_update = activate_beta(problem, beta) * (v - Rows::sum_over_channels(remembered));
    const float output = Rows::sum_over_channels(outputs) + own_update * overlap;
#pragma unroll
    for (int row = 0; row < Rows::kRows; ++row) {
      const float update = Rows::of_row(own_update, row);
#pragma unroll
      for (int i = 0; i < Rows::kChannels; ++i) band.at(row, i) += update * keys[i];
    }
    if (writes_outputs) output_of(token) = T(output);
    if (writes_every_token && token - span.begin < columns) {
      band.write(state_of<State, kHead>(problem.final, sequence, head, token - span.begin));
    }
  }
  if (!writes_every_token) band.write(state_of<State, kHead>(problem.final, sequence, head));
}
