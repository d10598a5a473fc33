// The host's side of projection.cuh.
#pragma once

#include "mhc/streams_operation.hpp"

namespace cukiln::mhc {

inline constexpr std::int64_t kTileTokens = 16;

struct ProjectionCall {
  const TensorView& residual;
  const TensorView& fn;
  const TensorView& norm_weight;
  /// Where the single pass leaves the collapsed streams.
  void* layer_input = nullptr;
};

/// The sublayer that has just run, and where the residual after it goes.
struct PreviousSublayer {
  TensorView output;
  std::array<void*, 3> mixes_and_residual{};
};

/// The host's side of `Pacing` in project_in_one_pass.cu.
struct Pacing {
  int quarters_in_flight;
  bool evict_first;
};

/// Plans and launches a projection: in one pass where the GPU allows, and otherwise in two.
class Projector {
 public:
  /// An operation's own variants start at kVariants.
  enum Variant { kOnePass, kSlices, kFinish, kVariants };

  struct Shape {
    std::int64_t streams, hidden, channels;
    /// `kLead` of project_in_one_pass.cu.
    std::int64_t lead = 0;
  };

  /// Lists the kernels for a finisher of finishers.cuh.
  Projector(detail::Plan& plan, const Shape& shape, const std::string& finisher, bool allow_one_pass,
            Pacing pacing);

  bool fits_one_pass(const detail::Launches& launches) const {
    return one_pass_stages_ != 0 && slices_ <= launches.sm_count();
  }

  template <class Finisher>
  void launch_one_pass(detail::Launches& launches, const ProjectionCall& call, const Finisher& finisher,
                       const PreviousSublayer& previous = {}) const {
    const std::int64_t tokens = call.residual.shape[0];
    if (tokens == 0) return;
    const LaunchConfig config = one_pass_config(launches, tokens);
    // `SumsRing` of sums_ring.cuh.
    void* ring = launches.workspace(config.grid.x * 2 * one_pass_stages_ * kTileTokens * 128);
    launches.add(kOnePass, config, maps_of(launches, call, previous.output),
                 std::array{call.fn.data, call.norm_weight.data}, previous.mixes_and_residual, ring, finisher,
                 call.layer_input, pacing_, tokens, launches.faults());
  }

  template <class Finisher>
  void launch_passes(detail::Launches& launches, const ProjectionCall& call, const Finisher& finisher) const {
    const std::int64_t tokens = call.residual.shape[0];
    launches.add(kFinish,
                 {.grid = detail::ceil_div(tokens, kTileTokens), .block = 8 * kTileTokens, .pdl = true},
                 launch_slices(launches, call), finisher, tokens);
  }

 private:
  struct PartialSums {
    void* data;
    std::int64_t padded_tokens;
  };

  std::int64_t stage_bytes() const;
  std::int64_t sums_bytes() const;
  std::int64_t one_pass_bytes(std::int64_t stages) const;
  std::int64_t walkers(std::int64_t tokens, std::int64_t blocks) const;
  LaunchConfig one_pass_config(const detail::Launches& launches, std::int64_t tokens) const;
  std::array<TensorMap, 3> maps_of(const detail::Launches& launches, const ProjectionCall& call,
                                   const TensorView& output) const;
  PartialSums launch_slices(detail::Launches& launches, const ProjectionCall& call) const;

  Shape shape_;
  Pacing pacing_;
  std::int64_t slices_;
  std::int64_t channel_tiles_;
  std::int64_t slice_stages_;
  /// Zero where the single pass is not listed.
  std::int64_t one_pass_stages_ = 0;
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

  struct Tunables {
    detail::Field<std::int64_t> passes, in_flight, evict_first;

    Projector plan(detail::Plan& of, const Projector::Shape& shape, const std::string& finisher) const {
      const Pacing pacing{static_cast<int>(of.values().get_or(in_flight, 6)),
                          of.values().get_or(evict_first, 1) != 0};
      return {of, shape, finisher, of[passes] != 2, pacing};
    }
  };
  Tunables declare_tunables() {
    return {tunable("passes", "1 projects in one cooperative kernel where it fits; 2 never does", {1, 2}),
            tunable("in_flight", "Runs of four tokens on their way to a block", {4, 6, 8}),
            tunable("evict_first", "Whether the residual is the first to leave L2", {0, 1})};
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
