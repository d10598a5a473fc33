// Plans and launches one pass of `delta_chunks` over all sequences, with the kernels that split them.
#pragma once

#include "delta/fwd/ring.hpp"
#include "delta/fwd/split.hpp"
#include "delta/tokens.hpp"

namespace cukiln::delta {

/// What the operations that scan declare.
struct ScanSettings {
  explicit ScanSettings(const Tokens& tokens);

  Size piece_tokens;
  Size head_blocks;
};

struct Scan {
  /// What it keeps beside the outputs, or that it runs in reverse; see `Pass` in stage.cuh.
  enum class Kind { outputs, intermediates, saving, reverse };

  const Tokens& in;
  Kind kind;
  DType state_dtype = DType::f32;
  bool is_value_first = true;
  /// Whether gates with a small bound get a faster kernel of their own.
  bool has_bounded_kernel = false;

  /// The ids of its variants are below this.
  static constexpr int kVariants = 32;

  static void limit_dtypes(const Tokens& tokens);
  /// How many stretches training keeps records of. Offsets in device memory cannot ask for more.
  static i64 stretches(const Tokens& tokens, const Values& values, bool is_packed);
  static void check_saved(const Tokens& tokens, const Call& call, const Tensor& saved);

  void list(Plan& plan) const;
  /// `values` is the tensor behind `problem.v`.
  void bind(const Call& call, Launches& launches, const ScanSettings& settings, const Problem& problem,
            const TensorView& values, const Intermediates& kept, const Checkpoints& checkpoints = {}) const;

  /// The summary pass alone, of whole sequences.
  void list_summaries(Plan& plan) const;
  void bind_summaries(const Call& call, Launches& launches, const Problem& problem, float* summaries) const;

  /// The output pass alone, of whole sequences behind a convolution. `filter` is its device type.
  void list_filtered(Plan& plan, const std::string& filter) const;
  void bind_filtered(const Call& call, Launches& launches, const Problem& problem,
                     const Filtering& filtering) const;

 private:
  enum Variant { kSchedule, kSurvey, kChain, kFirstChunks };
  /// What `delta_chunks` does, and how many blocks share a head.
  enum class Role { summary, outputs, paired_outputs };

  int id(int variant) const { return variant + (kind == Kind::reverse ? kVariants / 2 : 0); }
  int id(Decay decay, Role role) const {
    return id(kFirstChunks + 3 * static_cast<int>(decay) + static_cast<int>(role));
  }
  Decay any_decay() const { return in.has_scalar_gate ? Decay::scalar : Decay::unbounded; }
  Decay decay_of(const Call& call) const;
  bool can_pair(const Plan& plan) const;
  bool pairs(const Call& call, const Launches& launches, const Schedule& schedule) const;
  Ring ring_of(const Plan& plan, Role role) const;
  void list_chunks(Plan& plan, Decay decay, Role role, const std::string& filter = "void") const;
  LaunchConfig chunks_launch(const Call& call, const Launches& launches, Role role, i64 items_per_head) const;
  /// Whether blocks need a queue to share the sequences evenly.
  bool is_uneven(const Call& call, const Launches& launches, Role role) const;
  /// Launches `delta_schedule` if the output pass needs it, and otherwise takes the queue out of `schedule`.
  void add_schedule(const Call& call, Launches& launches, const Problem& problem, Schedule& schedule,
                    Role role, int intermediate_tokens = 0) const;
  Workload workload_of(const Call& call, const Plan& plan) const;
  Split split_of(const Call& call, const Plan& plan, const ScanSettings& settings) const;
  Schedule lay_out_workspace(const Call& call, Launches& launches, const Split& split) const;
  TensorMaps tensor_maps(const Call& call, const Launches& launches, const TensorView& values) const;
};

}  // namespace cukiln::delta
