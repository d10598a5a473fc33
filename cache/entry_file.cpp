#include "cache/entry_file.hpp"

#include <fcntl.h>

namespace cukiln::cache {
namespace {

constexpr std::size_t listing_bytes = 2048;

Verdict read_and_judge(const File& file, std::size_t size, ReadPurpose purpose, Entry& entry) {
  if (purpose == ReadPurpose::listing && size > listing_bytes) {
    Verdict verdict = peek(file.read(0, listing_bytes), entry);
    if (verdict == Verdict::good && !entry.symbol.empty()) return verdict;
  }
  return decode(file.read(0, size), entry);
}

}  // namespace

EntryFile read_entry_file(const Folder& folder, const std::string& path, const Digest& key,
                          ReadPurpose purpose) {
  auto damaged = [&](const char* how) { return EntryFile{EntryState::damaged, {}, path + " " + how}; };
  try {
    auto file = File::open(folder.files(), path, O_RDONLY);
    if (!file) return {};
    struct stat status = file->status();
    auto size = static_cast<std::size_t>(status.st_size);
    if (!S_ISREG(status.st_mode)) return damaged("is not a regular file");
    if (!folder.trusts(status)) return damaged("belongs to another user");
    if (size > max_entry_bytes) return damaged("is past the limit of 256 MiB on an entry");

    EntryFile result{EntryState::good};
    Verdict verdict = read_and_judge(*file, size, purpose, result.entry);
    if (verdict == Verdict::newer_format) return {EntryState::newer_format};
    if (verdict == Verdict::damaged) return damaged("is damaged");
    if (result.entry.key != key) return damaged("holds the entry of another key");
    if (purpose == ReadPurpose::hit) file->touch();
    return result;
  } catch (const Error& error) {
    return {EntryState::unreadable, {}, error.what()};
  }
}

Candidate find_candidate(const Folder& folder, const Digest& key, const Accept& accept, ReadPurpose purpose) {
  for (std::uint32_t candidate = 0; candidate < max_candidates; ++candidate) {
    Candidate found{.key = candidate_key(key, candidate)};
    found.file = read_entry_file(folder, found.key, purpose);
    if (found.file.state != EntryState::good || !accept || accept(found.file.entry)) return found;
  }
  return {{}, candidate_key(key, max_candidates - 1)};
}

}  // namespace cukiln::cache
