// The host's side of projection.cuh.
#pragma once

#include "mhc/streams_operation.hpp"

namespace cukiln::mhc {

inline constexpr std::int64_t kSliceThreads = 256;
inline constexpr std::int64_t kSliceColumns = 256;
inline constexpr std::int64_t kTileTokens = 16;

struct PartialSumsArgument {
  void* data;
  std::int64_t padded_tokens;
};

/// How a projection is cut into slices of columns, tiles of tokens and groups of channels.
struct Slicing {
  Slicing(const detail::Plan& plan, std::int64_t stream_count, std::int64_t columns,
          std::int64_t channel_count)
      : streams(stream_count),
        hidden(columns),
        channels(channel_count),
        slices(detail::ceil_div(columns, kSliceColumns)),
        // A thread holds up to 128 weights.
        channel_tiles(std::min<std::int64_t>(detail::ceil_div(channels, 8), streams == 8 ? 2 : 4)),
        stages(std::min<std::int64_t>((plan.max_shared_bytes() - sums_bytes()) / stage_bytes(), 4)) {}

  std::int64_t stage_bytes() const { return kTileTokens * streams * kSliceColumns * 2; }
  std::int64_t sums_bytes() const {
    return 2 * (kSliceThreads / 32) * kTileTokens * (1 + 2 * channel_tiles) * 16;
  }

  /// The blocks for each slice: no more than fit, and no more than shorten the longest walk.
  std::int64_t walkers(std::int64_t tokens, std::int64_t blocks) const {
    const std::int64_t tiles = detail::ceil_div(tokens, kTileTokens);
    if (tiles == 0) return 0;
    return detail::ceil_div(tiles, detail::ceil_div(tiles, std::max<std::int64_t>(blocks / slices, 1)));
  }

  PartialSumsArgument partial_sums(detail::Launches& launches, std::int64_t tokens) const {
    const std::int64_t padded = detail::round_up(tokens, kTileTokens);
    return {launches.workspace((1 + detail::ceil_div(channels, 4)) * slices * padded * 16), padded};
  }

  void add_kernel(detail::Plan& plan, int id) const {
    plan.add(id, "mhc/norm_fn_fwd.cu", "project_slices", streams, hidden, channels, channel_tiles, stages);
  }

  void launch(detail::Launches& launches, int id, const TensorView& residual, std::array<void*, 2> weights,
              const PartialSumsArgument& partials) const {
    const std::int64_t groups = detail::ceil_div(channels, 8 * channel_tiles), tokens = residual.shape[0];
    launches.add(id,
                 {.grid = {slices * walkers(tokens, launches.sm_count() / groups), groups},
                  .block = kSliceThreads,
                  .shared_bytes = stages * stage_bytes() + sums_bytes()},
                 detail::StreamsArgument(residual), weights, partials, tokens);
  }

  std::int64_t streams, hidden, channels, slices, channel_tiles, stages;
};

/// An operation that projects the normalised streams.
class ProjectingOperation : public detail::StreamsOperation {
 public:
  detail::TensorField residual = input("residual", "The streams, (num_tokens, mhc_mult, hidden)");
  detail::TensorField fn = input("fn", "The projection, (channels, mhc_mult * hidden)");
  detail::TensorField norm_weight = input("norm_weight", "The norm's gain, (mhc_mult * hidden)").optional();

  detail::Field<bool> has_norm_weight = presence("has_norm_weight", norm_weight);
  detail::Field<double> rms_eps = option<double>("rms_eps", "Added to the mean square").defaults_to(1e-6);

  void generate(const detail::Call& call, host::Random& random) const override {
    Operation::generate(call, random);
    random.fill_normal(call[fn], 0, 1 / std::sqrt(static_cast<double>(call[fn].shape[1])));
    if (call[has_norm_weight]) random.fill_normal(call[norm_weight], 1, 0.1);
  }

 protected:
  using StreamsOperation::StreamsOperation;

  void state_parameters(detail::Layouts& layouts, std::int64_t channels, const detail::TensorField& matrix,
                        const detail::TensorField& gains) const {
    const std::int64_t columns = layouts[streams] * layouts[hidden];
    layouts.set(matrix, DType::f32, {channels, columns}).aligned(16);
    if (layouts[has_norm_weight]) layouts.set(gains, DType::f32, {columns}).aligned(16);
  }

  /// `ProjectionWeights` of projection.cuh.
  std::array<void*, 2> weights_of(const detail::Call& call) const {
    return {call[fn].data, call[norm_weight].data};
  }
};

/// A projection on its own, to any number of channels.
class NormFnOperation : public ProjectingOperation {
 public:
  detail::Field<std::int64_t> channels = size("channels", "Rows of fn").at_most(80);

  void infer(detail::Call& call) const override {
    infer_sizes(call, residual);
    call.set(channels, call.ranked(fn, 2).shape[0]);
  }

  void derive(detail::Values& values) const override {
    values.set(channels, values.get_or(channels, values[streams] * (values[streams] + 2)));
  }

 protected:
  using ProjectingOperation::ProjectingOperation;

  void state_logits(detail::Layouts& layouts, const detail::TensorField& field) const {
    layouts.set(field, DType::f32, {layouts.extent(num_tokens), layouts[channels]});
  }
};

}  // namespace cukiln::mhc
