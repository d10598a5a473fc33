#pragma once

#include <cukiln/export.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace cukiln {

/// A GPU architecture to compile for, such as sm_90a.
class CUKILN_API Target {
 public:
  /// Checks the spelling only; whether a compiler knows the architecture shows when it compiles.
  static Target parse(std::string_view name);
  /// What cuKiln compiles for on a GPU of this compute capability (90 for 9.0).
  static Target for_gpu(int sm);

  /// Every target whose cubins such a GPU loads, the most specific first. None of them allows more shared
  /// memory than that GPU has.
  static std::vector<Target> compatible_with(int sm);

  std::string name() const;
  /// The compute capability times ten.
  int sm() const { return sm_; }
  /// Whether instructions of this architecture alone are allowed (the "a" of sm_90a).
  bool is_specific() const { return suffix_ == 'a'; }
  /// Whether instructions of its family of architectures are allowed (the "f" of sm_100f).
  bool is_family() const { return suffix_ == 'f'; }
  /// The most shared memory that a block can ask for.
  int max_shared_bytes() const;
  /// Whether a cubin for this target loads on a GPU of this compute capability.
  bool runs_on(int sm) const;

  friend bool operator==(Target a, Target b) { return a.sm_ == b.sm_ && a.suffix_ == b.suffix_; }
  friend bool operator!=(Target a, Target b) { return !(a == b); }

 private:
  Target(int sm, char suffix) : sm_(sm), suffix_(suffix), gpu_(static_cast<short>(sm)) {}

  int sm_;
  char suffix_;
  /// The compute capability of the GPU that it stands in for.
  short gpu_;
};

}  // namespace cukiln
