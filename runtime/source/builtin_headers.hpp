// The headers that cuKiln supplies: its device types, and the standard ones that NVRTC lacks.
#pragma once

#include <string>
#include <vector>

#include "runtime/source/text.hpp"

namespace cukiln::source {

constexpr const char* types_header = "cukiln/device/types.cuh";

/// Null without one.
TextPtr builtin_header(const std::string& name);
std::vector<std::string> builtin_header_names();

/// A built-in header as request keys know it. These are constants, so that a header can grow without making
/// bundles stale; the disk and the fleet check its real contents as they do any other read.
struct KeyedBuiltin {
  std::string_view name;
  std::string_view digest;
  /// The one that it includes, if any.
  std::string_view includes;
};

/// Null for the other built-in headers, which a key treats as the toolkit's.
const KeyedBuiltin* keyed_builtin(std::string_view name);

}  // namespace cukiln::source
