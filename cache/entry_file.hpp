// Reading one entry's file, whatever has happened to it.
#pragma once

#include "cache/entry.hpp"
#include "cache/folder.hpp"

namespace cukiln::cache {

enum class EntryState { good, absent, damaged, newer_format, unreadable };

constexpr const char* name_of(EntryState state) {
  constexpr const char* names[] = {"good", "absent", "damaged", "newer_format", "unreadable"};
  return names[static_cast<int>(state)];
}

struct EntryFile {
  EntryState state = EntryState::absent;
  Entry entry;
  /// In words, when it is damaged or unreadable.
  std::string problem;
};

enum class ReadPurpose {
  /// Checks all of it, and marks it as recently used.
  hit,
  /// Checks all of it.
  inspection,
  /// Reads only as far as the symbol, and does not check the checksum.
  listing,
};

/// Never throws for a fault of the file.
EntryFile read_entry_file(const Folder& folder, const std::string& path, const Digest& key,
                          ReadPurpose purpose);

inline EntryFile read_entry_file(const Folder& folder, const Digest& key, ReadPurpose purpose) {
  return read_entry_file(folder, folder.entry_path(key), key, purpose);
}

struct Candidate {
  EntryFile file;
  Digest key;
};

/// The first of a key's candidates that is accepted, or else the place for a new one and what is wrong there.
Candidate find_candidate(const Folder& folder, const Digest& key, const Accept& accept, ReadPurpose purpose);

}  // namespace cukiln::cache
