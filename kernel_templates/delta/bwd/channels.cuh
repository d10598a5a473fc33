// The second phase of `delta_gradients` for KDA: a warp finishes the gradients of its 16 key channels.
//
// The gate's gradient at a token is the sum over all pairs of tokens that its decay lies between. At the
// first token that is all that the stretch takes from its starting state. Each token then adds what it
// writes, less what it reads. Both tokens of a pair use the same rounded operands, so a pair that has been
// passed cancels to the precision of f32.
#pragma once

#include <cukiln/device/reduce.cuh>
#include "delta/bwd/decays.cuh"
#include "delta/bwd/lane_sums.cuh"
#include "delta/bwd/value_sums.cuh"

namespace cukiln::delta {

template <class C>
struct Channels {
  const Problem& problem;
  const ChannelGates<C> gates;
  /// In the end `queries` and `reading` are the gradients of the normalised q and k.
  KeyGradients& sums;
  int tokens;
  /// q and k with the decay from their chunk's start.
  Blocks queries[kChunks], reading[kChunks];

  /// Leaves the gradient of g in its tile.
  CUKILN_DEVICE void run(float* parts) {
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const Vector<float, 4> betas = gradient_shared<C>().betas.columns(chunk);
      sums.reading[chunk] = scale_columns(sums.reading[chunk], {-betas[0], -betas[1], -betas[2], -betas[3]});
      sums.writing[chunk] = scale_columns(sums.writing[chunk], betas);
    }
    // Each of a row's four lanes adds its own tokens.
    sums.through = {sums.through[0] / 4, sums.through[1] / 4};
#pragma unroll
    for (int chunk = kChunks - 1; chunk >= 0; --chunk) {
      if (has_tokens(chunk)) pass_readers_back(chunk);
    }
    Vector<float, 2> running{reduce_lanes<4>(sums.through[0], Sum{}),
                             reduce_lanes<4>(sums.through[1], Sum{})};
    Vector<float, 2> bias_sums{}, a_log_sums{};
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      if (!has_tokens(chunk)) break;
      auto gate = gates.of(chunk);
      const ChunkDecays decays(gate.log_decays);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const float factor =
            gates.has_token(chunk, i) ? below_floor(gate.log_decays[i], of_row(decays.floors, i)) : 0;
        gate.by_gate[i] *= factor, gate.by_a_log[i] *= factor;
      }
      Tile gradient = finish(chunk, decays);
      sum_those_before(gradient, running);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        a_log_sums[i / 2 % 2] += gradient[i] * gate.by_a_log[i];
        bias_sums[i / 2 % 2] += gradient[i] *= gate.by_gate[i];
      }
      gradient_shared<C>().gates().set_channels(chunk, gradient);
    }
    if (C::kGate != Gate::activated && parts != nullptr) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float sum = reduce_lanes<4>((i < 2 ? bias_sums : a_log_sums)[i % 2], Sum{});
        if (lane_index() % 4 == i)
          parts[i / 2 * C::kHead + 16 * warp_index() + i % 2 * 8 + lane_index() / 4] = sum;
      }
    }
  }

 private:
  /// Its branches also keep the assembler from starting on the next chunk, for which it lacks the registers.
  CUKILN_DEVICE bool has_tokens(int chunk) const { return chunk * kChunkTokens < tokens; }
  static CUKILN_DEVICE Tile rounded(const Blocks& blocks) { return widen_tile<bf16>(blocks); }

  /// Of q or of k.
  CUKILN_DEVICE Tile unit(int which, int chunk) const {
    GradientShared<C>& shared = gradient_shared<C>();
    return scale_columns(shared.keys()[which].channels(chunk), shared.unit_scales(which, chunk, problem));
  }

  /// Adds what the chunk reads to the gradients of the starting state's decay and of the earlier chunks'
  /// keys.
  CUKILN_DEVICE void pass_readers_back(int chunk) {
    GradientShared<C>& shared = gradient_shared<C>();
    const ChunkDecays decays(gates.of(chunk).log_decays);
    const Vector<float, 2> whole = decays.whole();
    Tile so_far;
#pragma unroll
    for (int i = 0; i < 8; ++i) so_far[i] = approximate_exp2(decays.centred[i] + of_row(decays.halves, i));
    queries[chunk] = narrow_tile(multiply(unit(0, chunk), so_far));
    reading[chunk] = narrow_tile(multiply(unit(1, chunk), so_far));
    sums.through = {sums.through[0] * whole[0], sums.through[1] * whole[1]};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      float& through = sums.through[i / 2 % 2];
      through = fmaf(rounded(queries[chunk])[i], sums.queries[chunk][i],
                     fmaf(rounded(reading[chunk])[i], sums.reading[chunk][i], through));
    }
#pragma unroll
    for (int earlier = 0; earlier < chunk; ++earlier) {
      Tile& sum = sums.writing[earlier];
      sum = scale_rows(sum, whole);
      add_product(sum.items, queries[chunk], shared.scores[pair_index(chunk, earlier)].over_later());
      add_product(sum.items, reading[chunk], shared.overlaps[pair_index(chunk, earlier)].over_later());
    }
    // Otherwise the compiler keeps their widened forms, in twice the registers.
    pin(queries[chunk]), pin(reading[chunk]);
  }

  /// Adds the pairs within the chunk, and passes its keys on to the later chunks. Returns what each token
  /// writes less what it reads.
  CUKILN_DEVICE Tile finish(int chunk, const ChunkDecays& decays) {
    GradientShared<C>& shared = gradient_shared<C>();
    const Vector<float, 2> roots = decays.roots(), whole = decays.whole();
    const Tile q = unit(0, chunk), k = unit(1, chunk);
    Tile falling, rising;
#pragma unroll
    for (int i = 0; i < 8; ++i)
      falling[i] = approximate_exp2(decays.centred[i]), rising[i] = approximate_exp2(-decays.centred[i]);
    const Tile k_rising = multiply(k, rising);
    const Blocks near_q = narrow_tile(multiply(q, falling)), near_k = narrow_tile(multiply(k, falling));
    const Blocks columns = narrow_tile(k_rising), writing = narrow_tile(scale_rows(k_rising, roots));
    const int own = pair_index(chunk, chunk);
    Tile by_queries{}, by_reading{}, by_writing{};
    add_product(by_queries.items, columns, shared.scores[own].over_earlier());
    add_product(by_reading.items, columns, shared.overlaps[own].over_earlier());
    add_product(by_writing.items, near_q, shared.scores[own].over_later());
    add_product(by_writing.items, near_k, shared.overlaps[own].over_later());
#pragma unroll
    for (int later = chunk + 1; later < kChunks; ++later) {
      const auto pass_on = [&](Tile& sum, const PairGradient* pairs) {
        sum = scale_rows(sum, whole);
        add_product(sum.items, writing, pairs[pair_index(later, chunk)].over_earlier());
      };
      pass_on(sums.queries[later], shared.scores);
      pass_on(sums.reading[later], shared.overlaps);
    }

    const Vector<float, 4> own_scores = shared.own_scores.columns(chunk);
    Tile &dq = sums.queries[chunk], &dk = sums.reading[chunk], balances;
    const Tile& written = sums.writing[chunk];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      balances[i] = rounded(writing)[i] * written[i] - rounded(queries[chunk])[i] * dq[i] -
                    rounded(reading[chunk])[i] * dk[i] + rounded(columns)[i] * by_writing[i] -
                    rounded(near_q)[i] * by_queries[i] - rounded(near_k)[i] * by_reading[i];
      // A root alone could take a small gradient out of f32's range, so it first meets its factor.
      const float so_far = falling[i] * of_row(roots, i), to_end = rising[i] * of_row(roots, i),
                  own_score = of_column(own_scores, i);
      dq[i] = so_far * dq[i] + falling[i] * by_queries[i] + own_score * k[i];
      dk[i] = so_far * dk[i] + falling[i] * by_reading[i] + to_end * written[i] + rising[i] * by_writing[i] +
              own_score * q[i];
    }
    return balances;
  }
};

}  // namespace cukiln::delta
