// Engram: hashed n-gram look-ups, and the gate that adds their values to the residual streams.
// T counts tokens, M streams and H hidden columns. docs/engram.md gives the formulas and layouts.
#pragma once

#include <cukiln/ops.hpp>

namespace cukiln::engram {

/// The f32 product of the two bf16 RMSNorm gains, each (M, H).
CUKILN_API void fused_weight(Runtime& runtime, Stream stream, const TensorView& weight_hidden,
                             const TensorView& weight_embed, const TensorView& weight_fused);

struct GateInputs {
  TensorView hidden_states;  ///< (T, M, H) bf16
  TensorView k;              ///< (T, M, H) bf16
  TensorView v;              ///< (T, H) bf16
  TensorView weight_fused;   ///< (M, H) f32
};

struct GateOptions {
  double eps = 1e-20;
  double clamp_value = 1e-6;
  /// Without it, the output is the gated value alone.
  bool add_residual = true;
};

/// What the backward pass needs, each (T, M) f32.
struct GateSaved {
  TensorView dot;
  TensorView gate_score;
  TensorView rstd_x;
  TensorView rstd_k;
};

struct GateGradients {
  TensorView hidden_states;
  TensorView k;
  TensorView v;
  /// (P, M, H) f32, for `grad_w_reduce`. Each row is one block's work, so P is best `ops::sm_budget`.
  TensorView w_partial;
};

/// Adds `v` to each stream, gated by the similarity of the normalised stream and its key.
CUKILN_API void engram_gate_fwd(Runtime& runtime, Stream stream, const GateInputs& inputs,
                                const GateOptions& options, const TensorView& output,
                                const GateSaved& saved = {});

CUKILN_API void engram_gate_bwd(Runtime& runtime, Stream stream, const TensorView& grad_out,
                                const GateInputs& inputs, const GateSaved& saved, const GateOptions& options,
                                const GateGradients& gradients);

/// Sums the partial gradients, and adds the gradients of the two gains to their f32 accumulators.
CUKILN_API void grad_w_reduce(Runtime& runtime, Stream stream, const TensorView& grad_w_partial,
                              const TensorView& weight_hidden, const TensorView& weight_embed,
                              const TensorView& grad_weight_hidden, const TensorView& grad_weight_embed);

/// The embedding row of each token's n-grams, in every layer and table.
CUKILN_API void engram_hash(Runtime& runtime, Stream stream, const TensorView& ngram_token_ids,
                            const TensorView& multipliers, const TensorView& vocab_sizes,
                            const TensorView& offsets, const TensorView& out);

}  // namespace cukiln::engram
