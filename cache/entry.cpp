#include "cache/entry.hpp"

#include <cukiln/error.hpp>

#include "cache/bytes.hpp"

namespace cukiln::cache {
namespace {

// Every format keeps this envelope: magic, a checksum of all that follows it, version. So a flipped bit in
// the version is damage, and cannot pass for a newer format.
constexpr std::string_view entry_magic = "cuKilnE\n";
constexpr std::size_t checksum_offset = entry_magic.size();
constexpr std::size_t version_offset = checksum_offset + Digest::size;
constexpr std::size_t fields_offset = version_offset + sizeof(std::uint32_t);
constexpr std::size_t field_header_bytes = 2 * sizeof(std::uint32_t);

// Stored numbers. Readers skip a tag that they do not know, so adding one is not a new format.
enum class Tag : std::uint32_t {
  key = 1,
  request_key = 2,
  target = 3,
  compiler = 4,
  toolkit = 5,
  instantiation = 6,
  symbol = 7,
  cuda_version = 8,
  resources = 9,
  parameters = 10,
  option = 11,
  part = 12,
  manifest_entry = 13,
  log = 14,
  cubin = 15,
  // Each of these belongs to the last `further_kernel` or `reads` before it, if there is one.
  variable = 16,
  further_kernel = 17,
  reads = 18,
  read = 19,
  candidate = 20,
};

constexpr int KernelResources::*resource_fields[] = {
    &KernelResources::registers,        &KernelResources::static_shared_bytes,
    &KernelResources::stack_bytes,      &KernelResources::spill_store_bytes,
    &KernelResources::spill_load_bytes, &KernelResources::max_threads};

void put_field(std::string& bytes, Tag tag, std::string_view value) {
  append(bytes, static_cast<std::uint32_t>(tag));
  append(bytes, static_cast<std::uint32_t>(value.size()));
  bytes += value;
}

void put_words(std::string& bytes, Tag tag, const std::vector<std::uint32_t>& words) {
  put_field(bytes, tag, {reinterpret_cast<const char*>(words.data()), words.size() * sizeof words[0]});
}

std::vector<std::uint32_t> words_of(std::string_view value) {
  std::vector<std::uint32_t> words(value.size() / sizeof(std::uint32_t));
  for (std::size_t i = 0; i < words.size(); ++i) words[i] = load<std::uint32_t>(value, i * sizeof words[i]);
  return words;
}

void put_uses(std::string& bytes, const KernelResources& resources,
              const std::vector<std::string>& variables) {
  std::vector<std::uint32_t> counts;
  for (auto field : resource_fields) counts.push_back(resources.*field);
  put_words(bytes, Tag::resources, counts);
  put_words(bytes, Tag::parameters, resources.parameter_bytes);
  for (const std::string& variable : variables) put_field(bytes, Tag::variable, variable);
}

/// Place, owner and whether it was found; position; file; then a digest if it was found, and the name.
constexpr std::size_t read_header_bytes = 3 + 2 * sizeof(std::uint32_t);

void put_reads(std::string& bytes, const Reads& reads) {
  std::string value;
  append(value, reads.folders);
  put_field(bytes, Tag::reads, value + reads.source_name);
  for (const Read& read : reads.files) {
    value = {static_cast<char>(read.spot.place), static_cast<char>(read.owner), read.digest ? '\1' : '\0'};
    append(value, read.spot.position);
    append(value, read.file);
    if (read.digest) value += read.digest->raw();
    put_field(bytes, Tag::read, value.append(read.spot.name));
  }
}

bool take_read(std::string_view value, Reads& reads) {
  if (value.size() < read_header_bytes) return false;
  const bool found = value[2] != 0;
  Read read{.spot = {static_cast<Place>(value[0]), load<std::uint32_t>(value, 3)},
            .owner = static_cast<Owner>(value[1]),
            .file = load<std::uint32_t>(value, 3 + sizeof(std::uint32_t))};
  value.remove_prefix(read_header_bytes);
  if (read.spot.place > Place::absolute || read.owner > Owner::toolkit) return false;
  if (found) {
    if (value.size() < Digest::size) return false;
    read.digest = Digest::from_raw(value);
    value.remove_prefix(Digest::size);
  }
  read.spot.name = value;
  reads.files.push_back(std::move(read));
  return true;
}

/// False when the value cannot be what its tag says.
bool take_field(Tag tag, std::string_view value, Entry& entry) {
  CompiledKernel* further = entry.further_kernels.empty() ? nullptr : &entry.further_kernels.back();
  KernelResources& resources = further != nullptr ? further->resources : entry.resources;
  switch (tag) {
    case Tag::reads:
      if (value.size() < sizeof(std::uint32_t)) return false;
      entry.reads.push_back({load<std::uint32_t>(value), std::string(value.substr(sizeof(std::uint32_t)))});
      break;
    case Tag::read:
      return !entry.reads.empty() && take_read(value, entry.reads.back());
    case Tag::candidate:
      if (value.size() != sizeof(std::uint32_t)) return false;
      entry.candidate = load<std::uint32_t>(value);
      break;
    case Tag::key:
    case Tag::request_key:
      if (value.size() != Digest::size) return false;
      (tag == Tag::key ? entry.key : entry.request_key) = Digest::from_raw(value);
      break;
    case Tag::cuda_version:
      if (value.size() != sizeof(std::uint32_t)) return false;
      entry.cuda_version = static_cast<int>(load<std::uint32_t>(value));
      break;
    case Tag::resources: {
      std::vector<std::uint32_t> words = words_of(value);
      if (words.size() < std::size(resource_fields)) return false;
      for (std::size_t i = 0; i < std::size(resource_fields); ++i) {
        resources.*resource_fields[i] = static_cast<int>(words[i]);
      }
      break;
    }
    case Tag::part:
      if (value.size() < Digest::size) return false;
      entry.inputs.parts.push_back({std::string(value.substr(Digest::size)), Digest::from_raw(value)});
      break;
      // clang-format off
    case Tag::target: entry.inputs.target = value; break;
    case Tag::compiler: entry.inputs.compiler = value; break;
    case Tag::toolkit: entry.inputs.toolkit = value; break;
    case Tag::instantiation: entry.inputs.instantiation = value; break;
    case Tag::symbol: (further != nullptr ? further->symbol : entry.symbol) = value; break;
    case Tag::variable: (further != nullptr ? further->variables : entry.variables).emplace_back(value); break;
    case Tag::further_kernel: entry.further_kernels.push_back({std::string(value)}); break;
    case Tag::parameters: resources.parameter_bytes = words_of(value); break;
    case Tag::option: entry.inputs.options.emplace_back(value); break;
    case Tag::manifest_entry: entry.manifest_entry = value; break;
    case Tag::log: entry.log = value; break;
    case Tag::cubin: entry.cubin = value; break;
      // clang-format on
  }
  return true;
}

/// Takes whole fields until one is cut short or malformed, and returns the bytes that are left.
std::string_view take_fields(std::string_view bytes, Entry& entry) {
  entry = {.format = load<std::uint32_t>(bytes, version_offset)};
  std::string_view fields = bytes.substr(fields_offset);
  while (fields.size() >= field_header_bytes) {
    auto tag = static_cast<Tag>(load<std::uint32_t>(fields));
    std::size_t size = load<std::uint32_t>(fields, sizeof(Tag));
    if (size > fields.size() - field_header_bytes) break;
    if (!take_field(tag, fields.substr(field_header_bytes, size), entry)) break;
    fields.remove_prefix(field_header_bytes + size);
  }
  return fields;
}

Verdict judge_envelope(std::string_view bytes) {
  if (bytes.size() < fields_offset || !bytes.starts_with(entry_magic)) return Verdict::damaged;
  auto version = load<std::uint32_t>(bytes, version_offset);
  if (version > entry_format) return Verdict::newer_format;
  return version >= 1 ? Verdict::good : Verdict::damaged;
}

}  // namespace

Digest candidate_key(const Digest& key, std::uint32_t candidate) {
  return candidate == 0 ? key : Hasher().add("candidate").add(key).add(candidate).finish();
}

std::string encode(const Entry& entry) {
  std::string bytes(entry_magic);
  bytes.resize(version_offset);
  append(bytes, entry.format);
  put_field(bytes, Tag::key, entry.key.raw());
  put_field(bytes, Tag::request_key, entry.request_key.raw());
  put_field(bytes, Tag::target, entry.inputs.target);
  put_field(bytes, Tag::compiler, entry.inputs.compiler);
  put_field(bytes, Tag::toolkit, entry.inputs.toolkit);
  put_field(bytes, Tag::instantiation, entry.inputs.instantiation);
  put_field(bytes, Tag::symbol, entry.symbol);
  put_words(bytes, Tag::cuda_version, {static_cast<std::uint32_t>(entry.cuda_version)});
  put_uses(bytes, entry.resources, entry.variables);
  for (const std::string& option : entry.inputs.options) put_field(bytes, Tag::option, option);
  for (const Part& part : entry.inputs.parts) {
    put_field(bytes, Tag::part, std::string(part.digest.raw()).append(part.name));
  }
  for (const CompiledKernel& kernel : entry.further_kernels) {
    put_field(bytes, Tag::further_kernel, kernel.instantiation);
    put_field(bytes, Tag::symbol, kernel.symbol);
    put_uses(bytes, kernel.resources, kernel.variables);
  }
  for (const Reads& reads : entry.reads) put_reads(bytes, reads);
  if (entry.candidate != 0) put_words(bytes, Tag::candidate, {entry.candidate});
  put_field(bytes, Tag::manifest_entry, entry.manifest_entry);
  put_field(bytes, Tag::log, entry.log);

  std::size_t total = bytes.size() + field_header_bytes + entry.cubin.size();
  if (total > max_entry_bytes) {
    throw Error(ErrorCode::limit_exceeded, "the entry for " + entry.inputs.instantiation + " has " +
                                               std::to_string(total) + " bytes; the limit on an entry is " +
                                               std::to_string(max_entry_bytes >> 20) + " MiB");
  }
  put_field(bytes, Tag::cubin, entry.cubin);
  seal(bytes);
  return bytes;
}

void seal(std::string& bytes) {
  if (bytes.size() < version_offset) return;
  bytes.replace(checksum_offset, Digest::size,
                Digest::of(std::string_view(bytes).substr(version_offset)).raw());
}

Verdict decode(std::string_view bytes, Entry& entry) {
  Verdict verdict = judge_envelope(bytes);
  if (verdict == Verdict::damaged ||
      bytes.substr(checksum_offset, Digest::size) != Digest::of(bytes.substr(version_offset)).raw()) {
    return Verdict::damaged;
  }
  if (verdict != Verdict::good) return verdict;
  bool whole = take_fields(bytes, entry).empty() && !entry.cubin.empty();
  return whole ? Verdict::good : Verdict::damaged;
}

Verdict peek(std::string_view first_bytes, Entry& entry) {
  Verdict verdict = judge_envelope(first_bytes);
  if (verdict == Verdict::good) take_fields(first_bytes, entry);
  return verdict;
}

}  // namespace cukiln::cache
