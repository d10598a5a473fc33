// A specialisation with its target, and the two keys that name its binary.
#pragma once

#include <cukiln/runtime_options.hpp>
#include <cukiln/target.hpp>
#include <cukiln/template.hpp>

#include "cache/entry.hpp"

namespace cukiln {

struct Request {
  Request(Specialization wanted, Target for_target, DebugInfo debug_info);

  Specialization specialization;
  Target target;
  DebugInfo debug;
  /// The request key: contents, instantiation, options and target.
  cache::Digest key;

  /// Whether the instantiation names one of cuKiln's device types, whose header is then included for it.
  bool needs_device_types() const;
  /// The options that cuKiln adds to the user's.
  std::vector<std::string> standard_options() const;
  /// All but the compiler and the toolkit.
  cache::Inputs inputs() const;
  /// The manifest entry that a stored entry keeps: an operation's. A template's would hold this machine's
  /// paths.
  std::string stored_manifest_entry() const;
  /// Such as "scale<float,128> for sm_90a".
  std::string label() const;
};

cache::Digest artifact_key(const cache::Digest& request_key, const cache::Inputs& inputs);

}  // namespace cukiln
