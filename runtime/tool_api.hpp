// What the library exports for the `cukiln` command alone. This header is not installed and may change.
#pragma once

#include <cukiln/deploy.hpp>

#include "cache/entry.hpp"

namespace cukiln::detail {

/// The entry that a compile would store, with only its keys and inputs filled in. Throws nvrtc_missing.
CUKILN_API cache::Entry identify(Runtime& runtime, const Specialization& specialization, Target target);

/// The key that bundles index by. Needs no NVRTC.
CUKILN_API cache::Digest request_key(const Runtime& runtime, const Specialization& specialization,
                                     Target target);

struct BundleVerdict {
  std::size_t good = 0;
  std::vector<std::string> damaged;
  std::vector<std::string> stale;
  std::vector<std::string> incomplete;
  /// The variants of `wanted` that it cannot serve.
  std::vector<Variant> missing;
};

/// Reads every byte of a bundle. Needs no NVRTC. Throws if it cannot be opened.
CUKILN_API BundleVerdict verify_bundle(Runtime& runtime, const std::string& path, const Catalogue& catalogue,
                                       const std::vector<Variant>& wanted);

/// A file as an editor saved it, as UTF-8. `kind` names it in errors.
CUKILN_API std::string read_text_file(const std::string& path, std::string_view kind);

/// Throws invalid_file, with the line and column, unless `text` is JSON that is safe to parse.
CUKILN_API void check_json(const std::string& path, const std::string& text);

}  // namespace cukiln::detail
