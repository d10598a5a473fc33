#include "mhc/projection.hpp"

namespace cukiln::mhc {
namespace {

constexpr std::int64_t kSliceThreads = 256;
constexpr std::int64_t kSliceColumns = 256;
/// In the single pass, a lane holds the leading sums of every fourth slice.
constexpr std::int64_t kMostSlices = 32;

}  // namespace

Projector::Projector(detail::Plan& plan, const Shape& shape, const std::string& finisher, bool allow_one_pass,
                     Pacing pacing)
    : shape_(shape),
      pacing_(pacing),
      slices_(detail::ceil_div(shape.hidden, kSliceColumns)),
      // A thread holds up to 128 weights.
      channel_tiles_(std::min<std::int64_t>(detail::ceil_div(shape.channels, 8), shape.streams == 8 ? 2 : 4)),
      slice_stages_(std::min<std::int64_t>((plan.max_shared_bytes() - sums_bytes()) / stage_bytes(), 4)) {
  plan.add(kSlices, "mhc/project_in_passes.cu", "project_slices", shape.streams, shape.hidden, shape.channels,
           channel_tiles_, slice_stages_);
  plan.add(kFinish, "mhc/project_in_passes.cu", "finish_sums", finisher);
  if (!allow_one_pass || !plan.has_wgmma() || shape.streams > 4 || shape.channels > 24 ||
      slices_ > kMostSlices)
    return;
  one_pass_stages_ = 8;
  while (one_pass_bytes(one_pass_stages_) > plan.max_shared_bytes()) --one_pass_stages_;
  plan.add(kOnePass, "mhc/project_in_one_pass.cu", "project_in_one_pass", finisher, one_pass_stages_,
           shape.lead);
}

std::int64_t Projector::stage_bytes() const { return kTileTokens * shape_.streams * kSliceColumns * 2; }

std::int64_t Projector::sums_bytes() const {
  return kSliceThreads / 32 * kTileTokens * (1 + 2 * channel_tiles_) * 16;
}

/// At least the size of the kernel's `Shared`.
std::int64_t Projector::one_pass_bytes(std::int64_t stages) const {
  const std::int64_t output_bytes = shape_.lead != 0 ? stage_bytes() / shape_.streams : 0;
  return stages * (stage_bytes() + output_bytes) + sums_bytes() + 4096;
}

/// The blocks for each slice: no more than fit, and no more than shorten the longest walk.
std::int64_t Projector::walkers(std::int64_t tokens, std::int64_t blocks) const {
  const std::int64_t tiles = detail::ceil_div(tokens, kTileTokens);
  if (tiles == 0) return 0;
  return detail::ceil_div(tiles, detail::ceil_div(tiles, std::max<std::int64_t>(blocks / slices_, 1)));
}

LaunchConfig Projector::one_pass_config(const detail::Launches& launches, std::int64_t tokens) const {
  return {.grid = slices_ * walkers(tokens, launches.sm_count()),
          .block = 2 * kSliceThreads,
          .shared_bytes = one_pass_bytes(one_pass_stages_),
          .cooperative = true};
}

std::array<TensorMap, 3> Projector::maps_of(const detail::Launches& launches, const ProjectionCall& call,
                                            const TensorView& output) const {
  constexpr int kWarpRows = 4;
  const auto streams = static_cast<int>(shape_.streams);
  const TensorView fn(call.fn.data, DType::f32, {shape_.channels, shape_.streams, shape_.hidden});
  const TensorView rows(output.data, DType::bf16, {output.shape[0], 1, shape_.hidden},
                        {output.strides[0], 0, 1});
  return {launches.tensor_map(call.residual, {kWarpRows, streams, kSliceColumns}),
          launches.tensor_map(fn, {8, streams, kSliceColumns}),
          output ? launches.tensor_map(rows, {kWarpRows, 1, kSliceColumns}) : TensorMap{}};
}

Projector::PartialSums Projector::launch_slices(detail::Launches& launches,
                                                const ProjectionCall& call) const {
  const std::int64_t tokens = call.residual.shape[0], padded = detail::round_up(tokens, kTileTokens);
  const std::int64_t groups = detail::ceil_div(shape_.channels, 8 * channel_tiles_);
  const PartialSums partials{
      launches.workspace((1 + detail::ceil_div(shape_.channels, 4)) * slices_ * padded * 16), padded};
  launches.add(kSlices,
               {.grid = {slices_ * walkers(tokens, launches.sm_count() / groups), groups},
                .block = kSliceThreads,
                .shared_bytes = slice_stages_ * stage_bytes() + sums_bytes()},
               detail::StreamsArgument(call.residual), std::array{call.fn.data, call.norm_weight.data},
               partials, tokens);
  return partials;
}

}  // namespace cukiln::mhc
