// What the library exports for the `cukiln` command alone. This header is not installed and may change.
#pragma once

#include <cukiln/deploy.hpp>

#include "cache/explain.hpp"
#include "runtime/source/file_tree.hpp"

namespace cukiln::detail {

/// The entry that a compile would store, with only its keys and inputs filled in. Throws nvrtc_missing.
CUKILN_API cache::Entry identify(Runtime& runtime, const Specialization& specialization, Target target);

/// The key of the entry with which a bundle would serve it, if one would. Needs no NVRTC.
CUKILN_API std::optional<cache::Digest> bundled_key(Runtime& runtime, const Specialization& specialization,
                                                    Target target);

/// The first of a cached entry's reads that no longer holds; nothing when it serves.
CUKILN_API std::optional<cache::Difference> first_change(Runtime& runtime,
                                                         const Specialization& specialization, Target target,
                                                         const cache::Entry& entry);

/// The files of the user's on disk that a compiler reads for any of `targets`, and those that the scan
/// predicts. A target that it cannot compile for is passed over.
CUKILN_API std::vector<source::File> files_read(Runtime& runtime, const Template& source,
                                                const std::vector<Target>& targets);

struct BundleVerdict {
  std::size_t good = 0;
  std::vector<std::string> damaged;
  std::vector<std::string> stale;
  std::vector<std::string> incomplete;
  /// Entries of format 1 that are not served, since their source has a construct which that format got wrong.
  std::vector<std::string> untrusted;
  /// The variants of `wanted` that it cannot serve.
  std::vector<Variant> missing;
};

/// Reads every byte of a bundle. Needs no NVRTC. Throws if it cannot be opened.
CUKILN_API BundleVerdict verify_bundle(Runtime& runtime, const std::string& path, const Catalogue& catalogue,
                                       const std::vector<Variant>& wanted);

}  // namespace cukiln::detail
