// Manifold hyper-connections: several residual streams, mixed around each sublayer.
// T counts tokens, M streams, H hidden columns and N = M(M + 2) mix channels. Streams are bf16 and all else
// is f32. docs/mhc.md gives the formulas and layouts.
#pragma once

#include <cstdint>
#include <cukiln/ops.hpp>

namespace cukiln::mhc {

struct Sizes {
  std::int64_t num_tokens = 0;
  std::int64_t mhc_mult = 4;
  std::int64_t hidden = 0;
};

/// Enough for any function here, with these sizes and up to N channels.
CUKILN_API std::size_t workspace_bytes(Runtime& runtime, Stream stream, const Sizes& sizes);

struct Options {
  double rms_eps = 1e-6;
  double pre_eps = 1e-6;
  double post_mult_value = 1;
  double sinkhorn_eps = 1e-6;
  std::int64_t sinkhorn_repeat = 10;
};

/// A sublayer's parameters, or their gradients. Each function reads those that it needs.
struct Parameters {
  TensorView fn;           ///< (channels, M * H)
  TensorView scale;        ///< (3), or (1) in the head
  TensorView base;         ///< (channels)
  TensorView norm_weight;  ///< (M * H), or none
};

/// A sublayer's mixes, or their gradients.
struct Mixes {
  TensorView pre;   ///< (T, M); only the split into mixes and multilayer_recompute use it
  TensorView post;  ///< (T, M)
  TensorView comb;  ///< (T, M, M), by source and then destination
};

/// Copies `x` (T, H) into every stream of `out` (T, M, H).
CUKILN_API void expand_fwd(Runtime& runtime, Stream stream, const TensorView& x, const TensorView& out);
CUKILN_API void expand_bwd(Runtime& runtime, Stream stream, const TensorView& grad_out,
                           const TensorView& grad_x);

/// What the projection's backward pass needs.
struct ProjectionSaved {
  TensorView products;     ///< (T, channels)
  TensorView square_sums;  ///< (T)
};

/// The projection's gradients, or what to add to them. An addend may be none, or the gradient itself.
struct ProjectionGradients {
  TensorView residual;
  TensorView fn;
  TensorView norm_weight;
};

/// RMS-normalises each token over all its streams, and projects it to the logits `out` (T, channels).
CUKILN_API void pre_norm_fn_fwd(Runtime& runtime, Stream stream, const TensorView& residual,
                                const Parameters& parameters, const Options& options, const TensorView& out,
                                const ProjectionSaved& saved, Workspace workspace);
CUKILN_API void pre_norm_fn_bwd(Runtime& runtime, Stream stream, const TensorView& grad_out,
                                const TensorView& residual, const Parameters& parameters,
                                const ProjectionSaved& saved, const Options& options,
                                const ProjectionGradients& addends, const ProjectionGradients& gradients,
                                Workspace workspace);

/// Turns the logits `x` (T, N) into read weights, write weights and the logits of `comb`.
CUKILN_API void pre_split_mixes_fwd(Runtime& runtime, Stream stream, const TensorView& x,
                                    const Parameters& parameters, const Options& options, const Mixes& out);
CUKILN_API void pre_split_mixes_bwd(Runtime& runtime, Stream stream, const Mixes& grad_out,
                                    const TensorView& x, const Parameters& parameters, const Options& options,
                                    const TensorView& grad_x, const Parameters& gradients,
                                    Workspace workspace);

/// Turns the logits `x` (T, M) into the weights of the final collapse.
CUKILN_API void head_compute_mix_fwd(Runtime& runtime, Stream stream, const TensorView& x,
                                     const Parameters& parameters, const Options& options,
                                     const TensorView& out);
CUKILN_API void head_compute_mix_bwd(Runtime& runtime, Stream stream, const TensorView& grad_out,
                                     const TensorView& x, const Parameters& parameters,
                                     const TensorView& grad_x, const Parameters& gradients,
                                     Workspace workspace);

/// Takes each matrix of logits in `x` (T, M, M) towards a doubly stochastic one.
CUKILN_API void sinkhorn_fwd(Runtime& runtime, Stream stream, const TensorView& x, const Options& options,
                             const TensorView& out);
CUKILN_API void sinkhorn_bwd(Runtime& runtime, Stream stream, const TensorView& grad_out, const TensorView& x,
                             const Options& options, const TensorView& grad_x);

/// Collapses the streams `x` into `out` (T, H) with the weights `mix` (T, M).
CUKILN_API void pre_apply_mix_fwd(Runtime& runtime, Stream stream, const TensorView& x, const TensorView& mix,
                                  const TensorView& out);
/// `addend` is added to the gradient of `x`. It may be none, or `grad_x` itself.
CUKILN_API void pre_apply_mix_bwd(Runtime& runtime, Stream stream, const TensorView& grad_out,
                                  const TensorView& x, const TensorView& mix, const TensorView& addend,
                                  const TensorView& grad_x, const TensorView& grad_mix);

/// Mixes the streams with each other, and adds the sublayer's output `x` (T, H) to each.
CUKILN_API void post_fwd(Runtime& runtime, Stream stream, const TensorView& x, const TensorView& residual,
                         const Mixes& mixes, const TensorView& out);
CUKILN_API void post_bwd(Runtime& runtime, Stream stream, const TensorView& grad_out, const TensorView& x,
                         const TensorView& residual, const Mixes& mixes, const TensorView& grad_x,
                         const TensorView& grad_residual, const Mixes& grad_mixes);

/// The projection, the split, Sinkhorn and the collapse in one pass, with the same bits.
CUKILN_API void pre_big_fuse(Runtime& runtime, Stream stream, const TensorView& residual,
                             const Parameters& parameters, const Options& options, const Mixes& mixes,
                             const TensorView& layer_input, Workspace workspace);

/// `post_fwd` of one sublayer into `new_residual`, and `pre_big_fuse` of the next on it, with the same bits.
CUKILN_API void post_pre_big_fuse(Runtime& runtime, Stream stream, const TensorView& x,
                                  const TensorView& residual, const Mixes& previous_mixes,
                                  const Parameters& parameters, const Options& options,
                                  const TensorView& new_residual, const Mixes& mixes,
                                  const TensorView& layer_input, Workspace workspace);

/// Consecutive sublayers, as arrays of views. The last sublayer may have no output yet.
struct Sublayers {
  std::int64_t count = 0;
  const TensorView* pre_mixes = nullptr;
  const TensorView* layer_inputs = nullptr;  ///< overwritten
  /// `count` or one less: the length of the arrays below.
  std::int64_t finished = 0;
  const TensorView* layer_outputs = nullptr;
  const TensorView* post_mixes = nullptr;
  const TensorView* comb_mixes = nullptr;
  const TensorView* residuals = nullptr;  ///< overwritten
};

/// Rebuilds each sublayer's input and the residual after it, from the stored mixes and outputs.
CUKILN_API void multilayer_recompute(Runtime& runtime, Stream stream, const TensorView& initial_residual,
                                     const Sublayers& sublayers);

}  // namespace cukiln::mhc
