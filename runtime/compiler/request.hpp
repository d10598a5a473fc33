// A specialisation with its target, and the keys that name its binary.
#pragma once

#include <cukiln/runtime_options.hpp>
#include <cukiln/target.hpp>
#include <cukiln/template.hpp>
#include <optional>

#include "cache/entry.hpp"

namespace cukiln {

struct Request {
  Request(Specialization wanted, Target for_target, DebugInfo debug_info);

  Specialization specialization;
  Target target;
  DebugInfo debug;
  /// The request key: contents, instantiations, options and target.
  cache::Digest key;

  /// The source that it compiles.
  const Template::Data& data() const { return unit_data(0); }
  /// How many sources go into it: its own, then those that it links.
  std::size_t units() const;
  const Template::Data& unit_data(std::size_t unit) const;

  /// Whether its binary is made by linking `object(0)` to `object(units() - 1)`.
  bool needs_link() const;
  Request object(std::size_t unit) const;
  bool is_object() const { return unit_.has_value(); }
  bool is_link_time_optimised() const;
  /// Whether the source is itself the binary.
  bool is_given() const;

  /// All that are compiled together: the template's `kernels`, and the one that is wanted.
  std::vector<std::string> instantiations() const;
  /// Whether one names a device type of cuKiln's, whose header is then included for it.
  bool needs_device_types() const;
  /// The user's defines and options, in order.
  std::vector<std::string> user_options() const;
  bool has_option(std::string_view long_name, std::string_view short_name) const;
  /// The options that cuKiln adds to the user's.
  std::vector<std::string> standard_options() const;

  /// The key of the same request among entries of format 1, which list no reads; nothing where such an entry
  /// could be wrong, or cannot exist.
  std::optional<cache::Digest> format1_key() const;
  /// Whether a cubin of format 1 names no other source than this one, as through `__FILE__`.
  bool fits_format1_cubin(std::string_view cubin) const;

  /// All but the compiler and the toolkit.
  cache::Inputs inputs() const;
  /// The manifest entry that a stored entry keeps: an operation's. A template's would hold this machine's
  /// paths.
  std::string stored_manifest_entry() const;
  /// The instantiation, or a linked source's name.
  std::string name() const;
  /// Such as "scale<float,128> for sm_90a".
  std::string label() const;

 private:
  cache::Digest make_key() const;

  /// Set where it asks for one source's object.
  std::optional<std::size_t> unit_;
};

cache::Digest artifact_key(const cache::Digest& request_key, const cache::Inputs& inputs);

}  // namespace cukiln
