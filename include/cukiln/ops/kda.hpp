// Kimi Delta Attention, forward: prefill in chunks, and decode a token at a time. See docs/kda.md.
#pragma once

#include <cstdint>
#include <cukiln/ops.hpp>
#include <optional>

namespace cukiln::kda {

/// D is 64 or 128, and H divides HV. Every stride but the last is free, on 16 bytes.
struct Inputs {
  /// (B, T, H, D).
  TensorView q, k;
  /// (B, T, HV, D).
  TensorView v, g;
  /// (B, T, HV); for `decode` also (B, T, HV, D).
  TensorView beta;
  /// Optional, f32: (HV) and (HV, D).
  TensorView A_log, dt_bias;
  /// Optional, i32 or i64, with B = 1: sequence n owns the tokens from entry n up to entry n + 1.
  TensorView cu_seqlens;
};

struct Options {
  /// D^-1/2 if absent.
  std::optional<double> scale;
  /// The gate is lower_bound * sigmoid(A * x), or -A * softplus(x) if this is absent.
  std::optional<double> lower_bound;
  bool use_qk_l2norm_in_kernel = true;
  /// If false, g is the logarithm of the decay.
  bool use_gate_in_kernel = true;
  bool use_beta_sigmoid_in_kernel = true;
  /// Doubles the sigmoid of beta.
  bool allow_neg_eigval = false;
  /// States are (value, key) matrices; if false, (key, value).
  bool state_v_first = true;
  /// For `fwd`: the longest piece that a sequence is cut into, a multiple of 16. 0 never cuts.
  std::optional<std::int64_t> piece_tokens;
};

/// All are optional. States are f32 or bf16, (sequences or slots, HV, D, D), with any first stride.
struct States {
  TensorView initial_state, final_state;
  /// In place of those two: read and written at `state_indices`, which is (sequences).
  TensorView state_pool, state_indices;

  /// For `fwd`: the slots to read, where they differ from those to write. Padding starts from zero.
  TensorView initial_state_indices;
  /// For `fwd`: after checkpoint_positions[n][i] tokens, sequence n's state goes to slot
  /// checkpoint_indices[n][i] of `checkpoints`.
  TensorView checkpoints, checkpoint_positions, checkpoint_indices;

  /// For `decode`, when `state_indices` has a column for each token: one more than the column to read.
  TensorView num_accepted_tokens;

  /// A slot that stands for none, as negative ones do. Any other past the pool is a fault.
  std::optional<std::int64_t> padding_slot;
};

/// The workspace that `fwd` needs for these arguments. Addresses are not used.
CUKILN_API std::size_t fwd_workspace_bytes(Runtime& runtime, Stream stream, const Inputs& inputs,
                                           const Options& options, const States& states = {});

/// Writes `out`, which has the shape of v. q, k and v are bf16.
CUKILN_API void fwd(Runtime& runtime, Stream stream, const Inputs& inputs, const Options& options,
                    const TensorView& out, const States& states, Workspace workspace);

/// The same recurrence in f32, for a few tokens of each sequence. With a pool, a sequence whose slot is
/// padding gets zeros and changes no state.
CUKILN_API void decode(Runtime& runtime, Stream stream, const Inputs& inputs, const Options& options,
                       const TensorView& out, const States& states);

}  // namespace cukiln::kda
