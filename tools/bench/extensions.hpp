// What a family adds to `cukiln bench`, from a file of its own in tools/bench/families/.
#pragma once

#include <cukiln/operation/call.hpp>
#include <cukiln/runtime.hpp>
#include <functional>
#include <string_view>
#include <vector>

#include "tools/bench/flags.hpp"

namespace cukiln::bench {

/// One way to compute a case. Whatever it needs lives in the functions' captures.
struct Implementation {
  /// Enqueues one call. It is timed, and must be fit for capture in a graph.
  std::function<void(Stream)> run;
  /// If `run` leaves its results elsewhere, puts them in the call's outputs. Only for the check; not timed.
  std::function<void(Stream)> finish;
};

/// An implementation other than the shipped one, such as a vendor's library. Define it at namespace scope.
struct Backend {
  /// Gets the case's tensors on the GPU, filled. Planning and changes of layout belong here. Throwing
  /// unsupported_target drops the back end from the case, with the message as a warning.
  using Make = Implementation (*)(Runtime& runtime, const kit::Call& call);
  using Maker = std::function<Implementation(Runtime& runtime, const kit::Call& call)>;

  enum class Role {
    rival,
    /// A naive kernel that --refcheck uses in place of the CPU reference, which full sizes would outlast.
    reference,
  };

  Backend(const char* operation, const char* name, Make make, Role role = Role::rival) noexcept;
  /// A rival that is added while the program runs.
  Backend(const char* operation, const char* name, Maker make);
  Backend(const Backend&) = delete;

  static std::vector<const Backend*> of(std::string_view operation);

  const char* const operation;
  const char* const name;
  const Maker make;
  const Role role;
  const Backend* const next;
};

/// Another harness's name for an operation, with that harness's flags. Define it at namespace scope.
struct RoutineAlias {
  /// Rewrites one case's flags, after any sweep, into the operation's settings; `take_setting` helps. A flag
  /// without a value arrives as "true". Throws invalid_argument for what the operation cannot do.
  using Translate = void (*)(Settings& settings);

  RoutineAlias(const char* name, const char* operation, Translate translate = nullptr) noexcept;
  RoutineAlias(const RoutineAlias&) = delete;

  /// Null if there is none.
  static const RoutineAlias* find(std::string_view name);

  const char* const name;
  const char* const operation;
  const Translate translate;
  const RoutineAlias* const next;
};

}  // namespace cukiln::bench
