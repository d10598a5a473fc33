// Plans and launches a projection: in one pass where the GPU allows, and otherwise in two.
#pragma once

#include "mhc/projection.hpp"

namespace cukiln::mhc {

struct ProjectorTunables {
  explicit ProjectorTunables(Operation& owner) : op(owner) {}

  Operation& op;
  Size passes =
      op.tunable("passes", "1 projects in one cooperative kernel where it fits; 2 never does", {1, 2});
  Size in_flight =
      op.tunable("in_flight", "Runs of four tokens on their way to a block", {4, 6, 8}).defaults_to(6);
  Size evict_first =
      op.tunable("evict_first", "Whether the residual is the first to leave L2", {0, 1}).defaults_to(1);
};

class Projector {
 public:
  /// An operation's own variants start at kVariants.
  enum Variant { kOnePass, kSlices, kFinish, kVariants };

  /// Lists the kernels for a finisher of finishers.cuh. `lead` is `kLead` of one_pass.cu.
  Projector(Plan& plan, const ProjectionInputs& in, const ProjectorTunables& tunables,
            const std::string& finisher, i64 lead = 0);

  bool fits_one_pass(const Launches& launches) const {
    return one_pass_stages_ != 0 && slices_ <= launches.sm_count();
  }

  /// `output` is that of the previous sublayer.
  template <class Finisher>
  void launch_one_pass(const Call& call, Launches& launches, const Finisher& finisher,
                       void* layer_input = nullptr, const TensorView& output = {},
                       const PreviousSublayer& previous = {}) const {
    const i64 tokens = call[in_.tokens.count];
    if (tokens == 0) return;
    const LaunchConfig config{.grid = slices_ * walkers(tokens, launches.sm_count()),
                              .block = i64{2} * kSliceThreads,
                              .shared_bytes = one_pass_bytes(one_pass_stages_),
                              .cooperative = true};
    // `SumsRing` of sums_ring.cuh.
    void* ring = launches.workspace(config.grid.x * 2 * one_pass_stages_ * kTileTokens * 128);
    launches.add(kOnePass, config, maps_of(call, launches, output), in_.weights(call), previous, ring,
                 finisher, layer_input, pacing_, tokens, launches.faults());
  }

  template <class Finisher>
  void launch_passes(const Call& call, Launches& launches, const Finisher& finisher,
                     const TensorView& residual) const {
    const i64 tokens = call[in_.tokens.count];
    launches.add(kFinish, {.grid = ceil_div(tokens, kTileTokens), .block = i64{8} * kTileTokens, .pdl = true},
                 launch_slices(call, launches, residual), finisher, tokens);
  }

 private:
  i64 stage_bytes() const { return streams_ * kTileTokens * kSliceColumns * 2; }
  i64 sums_bytes() const { return (1 + 2 * channel_tiles_) * kSliceWarps * kTileTokens * 16; }
  i64 one_pass_bytes(i64 stages) const {
    return stages * (stage_bytes() + (lead_ != 0 ? stage_bytes() / streams_ : 0)) + sums_bytes() + 4096;
  }
  i64 walkers(i64 tokens, i64 blocks) const;
  Maps maps_of(const Call& call, const Launches& launches, const TensorView& output) const;
  PartialSumsData<> launch_slices(const Call& call, Launches& launches, const TensorView& residual) const;

  const ProjectionInputs& in_;
  i64 streams_, hidden_, channels_, lead_;
  Pacing pacing_;
  i64 slices_ = ceil_div(hidden_, kSliceColumns);
  /// A thread holds up to 128 weights.
  i64 channel_tiles_ = std::min<i64>(ceil_div(channels_, 8), streams_ == 8 ? 2 : 4);
  i64 slice_stages_;
  /// Zero where the single pass is not listed.
  i64 one_pass_stages_ = 0;
};

}  // namespace cukiln::mhc
