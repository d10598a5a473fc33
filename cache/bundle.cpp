#include "cache/bundle.hpp"

#include <fcntl.h>

#include <algorithm>
#include <deque>

#include "cache/bytes.hpp"

namespace cukiln::cache {
namespace {

// The header, then the index sorted by request key, then the entries in that order with no gaps.
namespace header {
constexpr std::string_view magic = "cuKilnB\n";
constexpr std::size_t checksum = 8;
constexpr std::size_t version = 24;
constexpr std::size_t count = 28;
constexpr std::size_t file_bytes = 32;
constexpr std::size_t index_digest = 40;
constexpr std::size_t size = 56;
}  // namespace header

constexpr std::size_t record_bytes = 48;
constexpr std::uint64_t records_per_read = 128;

Error bad_bundle(const std::string& path, const std::string& problem) {
  return {ErrorCode::invalid_file, "bundle " + path + " " + problem};
}

/// Where an evenly spread key stands among `count` sorted ones.
std::uint64_t expected_position(const Digest& key, std::uint64_t count) {
  std::uint64_t leading = 0;
  for (std::size_t i = 0; i < 4; ++i) leading = leading << 8 | key.bytes[i];
  return leading * count >> 32;
}

/// The same for two builds of one request that read the same files of the user's.
Digest variant_of(const Entry& entry) {
  Hasher hasher;
  for (const Reads& reads : entry.reads) {
    hasher.add(reads.source_name);
    for (const auto& [spot, owner, digest, file] : reads.files) {
      if (!digest || owner == Owner::toolkit) continue;
      hasher.add(static_cast<std::uint64_t>(spot.place))
          .add(spot.position)
          .add(spot.name)
          .add(*digest)
          .add(file);
    }
  }
  return hasher.finish();
}

}  // namespace

struct Bundle::Record {
  Digest request_key;
  Digest digest;
  std::uint64_t offset;
  std::uint64_t size;

  static Record at(std::string_view index, std::uint64_t position) {
    std::string_view bytes = index.substr(position * record_bytes);
    return {Digest::from_raw(bytes), Digest::from_raw(bytes.substr(16)), load<std::uint64_t>(bytes, 32),
            load<std::uint64_t>(bytes, 40)};
  }
};

bool Bundle::starts_like_one(std::string_view first_bytes) { return first_bytes.starts_with(header::magic); }

Bundle Bundle::open(const std::string& path, FileSystem& files) {
  auto file = File::open(files, path, O_RDONLY);
  if (!file) throw file_error("open bundle", path);
  Bundle bundle(std::move(*file));
  struct stat status = bundle.file_.status();
  if (!S_ISREG(status.st_mode)) throw bad_bundle(path, "is not a regular file");

  std::string stored = bundle.file_.read(0, header::size);
  std::string_view head = stored;
  if (!head.starts_with(header::magic)) throw bad_bundle(path, "is not a cuKiln bundle");
  if (head.size() < header::size ||
      Digest::from_raw(head.substr(header::checksum)) != Digest::of(head.substr(header::version))) {
    throw bad_bundle(path, "has a damaged header");
  }
  if (auto version = load<std::uint32_t>(head, header::version); version != bundle_format) {
    throw bad_bundle(path, "has format " + std::to_string(version) + "; this release reads format " +
                               std::to_string(bundle_format));
  }
  bundle.count_ = load<std::uint32_t>(head, header::count);
  bundle.bytes_ = load<std::uint64_t>(head, header::file_bytes);
  bundle.index_digest_ = Digest::from_raw(head.substr(header::index_digest));
  if (bundle.bytes_ != static_cast<std::uint64_t>(status.st_size)) {
    throw bad_bundle(path, "has " + std::to_string(status.st_size) + " bytes, and was written with " +
                               std::to_string(bundle.bytes_));
  }
  if (header::size + bundle.count_ * record_bytes > bundle.bytes_) {
    throw bad_bundle(path, "has an index that is larger than itself");
  }
  return bundle;
}

std::string Bundle::read_index(std::uint64_t first, std::uint64_t count) const {
  std::string index = file_.read(header::size + first * record_bytes, count * record_bytes);
  if (index.size() != count * record_bytes) throw bad_bundle(path(), "was cut short while in use");
  return index;
}

Entry Bundle::read_entry(const Record& record) const {
  auto refuse = [&](const char* what) {
    return bad_bundle(path(), std::string("has ") + what + " for request " + record.request_key.hex());
  };
  if (record.size > max_entry_bytes || record.size > bytes_ || record.offset > bytes_ - record.size) {
    throw refuse("a damaged index record");
  }
  std::string bytes = file_.read(record.offset, record.size);
  Entry entry;
  Verdict verdict = Digest::of(bytes) == record.digest ? decode(bytes, entry) : Verdict::damaged;
  if (verdict == Verdict::newer_format) throw refuse("an entry of a newer format");
  if (verdict != Verdict::good || candidate_key(entry.request_key, entry.candidate) != record.request_key)
    throw refuse("a damaged entry");
  return entry;
}

std::optional<Entry> Bundle::find(const Digest& request_key, const Accept& accept) const {
  for (std::uint32_t candidate = 0;; ++candidate) {
    std::optional<Entry> entry = find_in_index(candidate_key(request_key, candidate));
    if (!entry || !accept || accept(*entry)) return entry;
  }
}

std::optional<Entry> Bundle::find_in_index(const Digest& request_key) const {
  // Keys are hashes, so one or two reads around the expected place nearly always settle it. Bisection bounds
  // the rest.
  std::uint64_t low = 0;
  std::uint64_t high = count_;
  for (int reads = 0; low < high; ++reads) {
    std::uint64_t count = std::min(records_per_read, high - low);
    std::uint64_t middle = reads < 3 ? expected_position(request_key, count_) : (low + high) / 2;
    std::uint64_t first = std::clamp(middle - std::min(middle, count / 2), low, high - count);
    std::string index = read_index(first, count);
    for (std::uint64_t i = 0; i < count; ++i) {
      if (std::string_view(index).substr(i * record_bytes, Digest::size) == request_key.raw()) {
        return read_entry(Record::at(index, i));
      }
    }
    if (request_key < Record::at(index, 0).request_key) {
      high = first;
    } else if (request_key > Record::at(index, count - 1).request_key) {
      low = first + count;
    } else {
      break;
    }
  }
  return std::nullopt;
}

void Bundle::for_each(const std::function<void(Entry&&, std::uint64_t)>& visit,
                      const std::function<void(const std::string&)>& on_damage) const {
  auto report = [&](const Error& damage) {
    if (!on_damage) throw Error(damage);
    on_damage(damage.what());
  };
  std::string index = read_index(0, count_);
  bool index_whole = Digest::of(index) == index_digest_;
  std::uint64_t end = header::size + index.size();
  for (std::uint64_t i = 0; i < count_; ++i) {
    Record record = Record::at(index, i);
    index_whole &=
        record.offset == end && (i == 0 || Record::at(index, i - 1).request_key < record.request_key);
    end += record.size;
  }
  if (!index_whole || end != bytes_) report(bad_bundle(path(), "has a damaged index"));

  for (std::uint64_t i = 0; i < count_; ++i) {
    Record record = Record::at(index, i);
    std::optional<Entry> entry;
    try {
      entry = read_entry(record);
    } catch (const Error& damage) {
      report(damage);
    }
    if (entry) visit(std::move(*entry), record.size);
  }
}

void BundleWriter::add(Entry entry) {
  entry.log.clear();
  entry.candidate = 0;
  for (Reads& reads : entry.reads) {
    // Never checked in a bundle. Those among the built-in headers stay, as the names that the user's folders
    // lacked.
    std::erase_if(reads.files, [](const Read& read) {
      return read.owner == Owner::toolkit && read.spot.place != Place::builtin;
    });
  }
  std::pair build(entry.cuda_version, encode(entry));
  auto& kept = entries_[{entry.request_key, variant_of(entry)}];
  if (kept.second.empty() || build < kept) kept = std::move(build);
}

void BundleWriter::add(const Bundle& bundle) {
  bundle.for_each([&](Entry&& entry, std::uint64_t) { add(std::move(entry)); });
}

bool BundleWriter::has_kept(const Bundle& bundle) const {
  BundleWriter alone;
  alone.add(bundle);
  return std::ranges::includes(entries_, alone.entries_);
}

std::uint64_t BundleWriter::write(const std::string& path, FileSystem& files) const {
  std::map<Digest, std::string_view> by_index_key;
  std::deque<std::string> renumbered;
  for (const auto& [names, kept] : entries_) {
    std::uint32_t candidate = 0;
    while (by_index_key.contains(candidate_key(names.first, candidate))) ++candidate;
    if (Entry entry; candidate != 0 && decode(kept.second, entry) == Verdict::good) {
      entry.candidate = candidate;
      renumbered.push_back(encode(entry));
    }
    by_index_key[candidate_key(names.first, candidate)] = candidate == 0 ? kept.second : renumbered.back();
  }

  std::vector<std::string_view> pieces(2);
  std::string index;
  std::uint64_t end = header::size + entries_.size() * record_bytes;
  for (const auto& [key, bytes] : by_index_key) {
    index.append(key.raw()).append(Digest::of(bytes).raw());
    append(index, end);
    append<std::uint64_t>(index, bytes.size());
    pieces.emplace_back(bytes);
    end += bytes.size();
  }

  std::string head(header::magic);
  head.resize(header::version);
  append(head, bundle_format);
  append(head, static_cast<std::uint32_t>(entries_.size()));
  append(head, end);
  head += Digest::of(index).raw();
  seal(head);

  pieces[0] = head;
  pieces[1] = index;
  OutputFile(path, output_kind).write(pieces, files);
  return end;
}

}  // namespace cukiln::cache
