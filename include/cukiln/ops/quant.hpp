// Casts to and from the block-scaled formats. docs/quant.md gives each tensor's dtype, shape and strides.
//
// A quantised input is its data `x` and its scales `x_sf`. The data's dtype names the format: e4m3, i8 for
// e2m1, or u8 for e5m6. Optional tensors are members of the options.
#pragma once

#include <array>
#include <cstdint>
#include <cukiln/ops.hpp>
#include <optional>

namespace cukiln::quant {

enum class Format { e4m3, e2m1, e5m6 };
inline constexpr Format e4m3 = Format::e4m3;
inline constexpr Format e2m1 = Format::e2m1;
inline constexpr Format e5m6 = Format::e5m6;

/// The rows and columns that share a scale.
using BlockSize = std::array<std::int32_t, 2>;

struct PerTokenCastOptions {
  Format fmt = e4m3;
  /// Columns that share a scale: 16, 32, 64, 128 or the whole row.
  std::int64_t num_per_channels = 128;
  bool use_tma_aligned_col_major_sf = false;
  bool round_sf = false;
  bool use_packed_ue8m0 = false;
  /// To requantise: the scales of `x`, and their block.
  TensorView x_sf = {};
  std::optional<BlockSize> x_block_size = {};
};

/// Quantises `x` (tokens, hidden) into `out` and its scales `out_sf`.
CUKILN_API void per_token_cast(Runtime& runtime, Stream stream, const TensorView& x,
                               const PerTokenCastOptions& options, const TensorView& out,
                               const TensorView& out_sf);
CUKILN_API void per_token_cast_with_sf_only(Runtime& runtime, Stream stream, const TensorView& x,
                                            const PerTokenCastOptions& options, const TensorView& out_sf);
CUKILN_API void per_token_cast_with_precomputed_sf(Runtime& runtime, Stream stream, const TensorView& x,
                                                   const TensorView& sf, const PerTokenCastOptions& options,
                                                   const TensorView& out);

struct PerBlockCastOptions {
  Format fmt = e4m3;
  /// Each side is 32, 64 or 128.
  BlockSize block_size = {128, 128};
  bool use_tma_aligned_col_major_sf = false;
  bool round_sf = false;
  bool use_packed_ue8m0 = false;
};

CUKILN_API void per_block_cast(Runtime& runtime, Stream stream, const TensorView& x,
                               const PerBlockCastOptions& options, const TensorView& out,
                               const TensorView& out_sf);
CUKILN_API void per_block_cast_with_sf_only(Runtime& runtime, Stream stream, const TensorView& x,
                                            const PerBlockCastOptions& options, const TensorView& out_sf);
CUKILN_API void per_block_cast_with_precomputed_sf(Runtime& runtime, Stream stream, const TensorView& x,
                                                   const TensorView& sf, const PerBlockCastOptions& options,
                                                   const TensorView& out);

struct PerTensorCastOptions {
  bool round_sf = false;
};

/// Quantises to e4m3 under one scale, `out_sf` (1).
CUKILN_API void per_tensor_cast(Runtime& runtime, Stream stream, const TensorView& x,
                                const PerTensorCastOptions& options, const TensorView& out,
                                const TensorView& out_sf, Workspace workspace);
inline constexpr std::size_t kPerTensorCastWorkspaceBytes = 2048;
CUKILN_API void per_tensor_cast_with_precomputed_sf(Runtime& runtime, Stream stream, const TensorView& x,
                                                    const TensorView& sf, const TensorView& out);

struct CastBackOptions {
  BlockSize x_block_size = {1, 128};
};

/// Dequantises into `out`, which is bf16, f16 or f32. Without `x_sf` it only decodes.
CUKILN_API void cast_back(Runtime& runtime, Stream stream, const TensorView& x, const TensorView& x_sf,
                          const CastBackOptions& options, const TensorView& out);

struct PerBlockCastLosslessOptions {
  BlockSize x_block_size = {1, 32};
  BlockSize out_block_size = {1, 128};
  bool use_tma_aligned_col_major_sf = false;
  bool use_packed_ue8m0 = false;
};

/// Re-expresses e2m1 data with power-of-two scales as e4m3 under coarser ones.
CUKILN_API void per_block_cast_lossless(Runtime& runtime, Stream stream, const TensorView& x,
                                        const TensorView& x_sf, const PerBlockCastLosslessOptions& options,
                                        const TensorView& out, const TensorView& out_sf);

struct PerChannelCastOptions {
  /// Rows that share a scale: 32, 64 or 128.
  std::int64_t num_per_tokens = 128;
  bool round_sf = false;
};

/// Quantises each column to e4m3.
CUKILN_API void per_channel_cast(Runtime& runtime, Stream stream, const TensorView& x,
                                 const PerChannelCastOptions& options, const TensorView& out,
                                 const TensorView& out_sf);
/// `out` is (hidden, tokens); `out_sf` is not transposed.
CUKILN_API void per_channel_cast_and_transpose(Runtime& runtime, Stream stream, const TensorView& x,
                                               const PerChannelCastOptions& options, const TensorView& out,
                                               const TensorView& out_sf);

struct PerChannelCastFusedOptions {
  std::int64_t num_per_tokens = 128;
  bool round_sf = false;
  /// For an e4m3 `x`: its scales, and the columns that share one.
  TensorView x_sf = {};
  std::optional<std::int64_t> num_per_channels = {};
  /// The row of `x` that each row of the result takes. One that does not exist gives zeros.
  TensorView pos_to_token = {};
};

CUKILN_API void per_channel_cast_fused(Runtime& runtime, Stream stream, const TensorView& x,
                                       const PerChannelCastFusedOptions& options, const TensorView& out,
                                       const TensorView& out_sf);

struct SwigluPerTokenOptions {
  std::int64_t num_per_channels = 128;
  /// Together they weight each row.
  TensorView pos_to_token_topk = {};
  TensorView topk_weights = {};
  /// Rows with a negative entry are neither read nor written.
  TensorView pos_to_expert = {};
  bool use_tma_aligned_col_major_sf = false;
  bool round_sf = false;
  bool use_packed_ue8m0 = false;
  std::optional<double> swiglu_clamp_value = {};
  /// Increased by the gates above the clamp value, and the linear terms above and below it.
  TensorView clamped_count = {};
  /// The least magnitude that a scale is made for; by default 1e-4.
  std::optional<double> sf_clamp_min = {};
};

/// `x` is (tokens, 2 * hidden): gates, then linear terms.
CUKILN_API void swiglu_forward_and_per_token_cast(Runtime& runtime, Stream stream, const TensorView& x,
                                                  const SwigluPerTokenOptions& options, const TensorView& out,
                                                  const TensorView& out_sf);

struct SwigluPerChannelOptions {
  std::int64_t num_per_tokens = 128;
  bool round_sf = false;
  bool without_transpose = false;
  std::optional<double> swiglu_clamp_value = {};
};

CUKILN_API void swiglu_forward_and_per_channel_cast_and_transpose(Runtime& runtime, Stream stream,
                                                                  const TensorView& x,
                                                                  const SwigluPerChannelOptions& options,
                                                                  const TensorView& out,
                                                                  const TensorView& out_sf);

struct SwigluBackwardInputs {
  TensorView x, x_sf, grad_out, weight, pos_to_token_topk, token_topk_to_pos;
};

struct SwigluBackwardOptions {
  std::int64_t num_per_channels = 128;
  bool round_sf = false;
  std::optional<double> swiglu_clamp_value = {};
};

struct SwigluBackwardOutputs {
  TensorView out, x_grad_fp8, x_grad_sf, x_grad, weight_grad;
};

CUKILN_API void swiglu_backward_and_per_token_cast(Runtime& runtime, Stream stream,
                                                   const SwigluBackwardInputs& inputs,
                                                   const SwigluBackwardOptions& options,
                                                   const SwigluBackwardOutputs& outputs);

}  // namespace cukiln::quant
