// The arguments of this family's kernels. The host fills these, and a device type may add its methods to one.
#pragma once

#include "common/arguments.cuh"

namespace cukiln {

/// The tokens that a block projects together, and the columns of each stream that it owns.
constexpr int kTileTokens = 16;
constexpr int kSliceColumns = 256;
/// A lane has a run of columns of two tokens, so four lanes and these warps span a slice.
constexpr int kSliceWarps = kSliceColumns / kStreamRun / 4;
constexpr int kSliceThreads = kSliceWarps * 32;

struct MixParametersData {
  const float* scale;
  const float* base;
  float pre_eps;
  float post_mult;
};

/// (tokens, streams) for each of the first two, and (tokens, streams, streams).
template <class Float = float>
struct MixesData {
  Float* pre;
  Float* post;
  Float* comb;
};

/// (channels, streams * hidden), and a gain for each column or null.
struct ProjectionData {
  const float* fn;
  const float* norm_weight;
};

struct LogitsData {
  float* logits;
  /// Both may be null.
  float* products;
  float* square_sums;
  float rms_eps;
};

template <class Parameters = MixParametersData>
struct FinishedMixesData {
  Parameters parameters;
  /// `pre` may be null.
  MixesData<> out;
  float rms_eps;
  float sinkhorn_eps;
  int sinkhorn_repeat;
};

template <class Four = void>
struct PartialSumsData {
  Four* data;
  i64 padded_tokens;
};

/// More loads on their way than memory needs would only lengthen its queues, in which the exchange waits too.
struct Pacing {
  int quarters_in_flight;
  bool evict_first;
};

/// The sublayer that has just run, and where the residual after it goes.
struct PreviousSublayer {
  const float* post_mix;
  const float* comb_mix;
  bf16* residual_out;
};

/// The boxes are a warp's rows of a tile, and for `fn` eight channels of a slice.
struct Maps {
  TensorMap residual, fn, output;
};

/// A gradient, and what to add to it or null.
struct Accumulated {
  float* result;
  const float* addend;
};

struct Layer {
  const float* pre_mix;
  bf16* input;
  /// Null, like the rest, in a last layer that has not run yet.
  const bf16* output;
  const float* post_mix;
  const float* comb_mix;
  bf16* residual;
};

}  // namespace cukiln
