#include "mhc/project/projector.hpp"

namespace cukiln::mhc {

Projector::Projector(Plan& plan, const ProjectionInputs& in, const ProjectorTunables& tunables,
                     const std::string& finisher, i64 lead)
    : in_(in),
      streams_(plan[in.tokens.streams]),
      hidden_(in.tokens.hidden(plan)),
      channels_(in.channels(plan)),
      lead_(lead),
      pacing_{static_cast<int>(plan[tunables.in_flight]), plan[tunables.evict_first] != 0},
      slice_stages_(std::min<i64>((plan.max_shared_bytes() - sums_bytes()) / stage_bytes(), 4)) {
  plan.add(kSlices, {"project_slices", "in_passes.cu"}, streams_, hidden_, channels_, channel_tiles_,
           slice_stages_, slice_stages_ * stage_bytes() + sums_bytes());
  plan.add(kFinish, {"finish_sums", "in_passes.cu"}, finisher);
  // In the single pass, a lane holds the leading sums of every fourth slice.
  constexpr i64 kMostSlices = 32;
  if (plan[tunables.passes] == 2 || !plan.capabilities().has(Capability::wgmma) || streams_ > 4 ||
      channels_ > 24 || slices_ > kMostSlices)
    return;
  one_pass_stages_ = 8;
  while (one_pass_bytes(one_pass_stages_) > plan.max_shared_bytes()) --one_pass_stages_;
  plan.add(kOnePass, {"project_in_one_pass", "one_pass.cu"}, finisher, one_pass_stages_, lead,
           one_pass_bytes(one_pass_stages_));
}

/// The blocks for each slice: no more than fit, and no more than shorten the longest walk.
i64 Projector::walkers(i64 tokens, i64 blocks) const {
  const i64 tiles = ceil_div(tokens, kTileTokens);
  if (tiles == 0) return 0;
  return ceil_div(tiles, ceil_div(tiles, std::max<i64>(blocks / slices_, 1)));
}

Maps Projector::maps_of(const Call& call, const Launches& launches, const TensorView& output) const {
  constexpr int kWarpRows = 4;
  const auto streams = static_cast<int>(streams_);
  const TensorView fn(call[in_.fn].data, DType::f32, {channels_, streams_, hidden_});
  const TensorView rows(output.data, DType::bf16, {output.shape[0], 1, hidden_}, {output.strides[0], 0, 1});
  return {launches.tensor_map(call[in_.residual], {kWarpRows, streams, kSliceColumns}),
          launches.tensor_map(fn, {8, streams, kSliceColumns}),
          output ? launches.tensor_map(rows, {kWarpRows, 1, kSliceColumns}) : TensorMap{}};
}

PartialSumsData<> Projector::launch_slices(const Call& call, Launches& launches,
                                           const TensorView& residual) const {
  const i64 tokens = residual.shape[0], padded = round_up(tokens, kTileTokens),
            groups = ceil_div(channels_, 8 * channel_tiles_);
  const PartialSumsData<> partials{launches.workspace((1 + ceil_div(channels_, 4)) * slices_ * padded * 16),
                                   padded};
  launches.add(kSlices,
               {.grid = {slices_ * walkers(tokens, launches.sm_count() / groups), groups},
                .block = kSliceThreads,
                .shared_bytes = slice_stages_ * stage_bytes() + sums_bytes()},
               streams_of(residual), in_.weights(call), partials, tokens);
  return partials;
}

}  // namespace cukiln::mhc
