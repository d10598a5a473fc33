#include "tests/fuzz/targets.hpp"

#include <stdexcept>

#include "cache/bundle.hpp"
#include "cache/bytes.hpp"
#include "runtime/compiler/elf.hpp"
#include "runtime/source/include_scanner.hpp"

namespace cukiln::fuzz {
namespace {

void uphold(bool holds, const char* property) {
  if (!holds) throw std::logic_error(property);
}

/// False when `read` refuses its input in the one way that it may.
template <class Read>
bool accepted_by(const Read& read) {
  try {
    read();
    return true;
  } catch (const Error& error) {
    uphold(error.code() == ErrorCode::invalid_file, "bad bytes are refused as invalid_file");
    return false;
  }
}

class OneFileInMemory final : public cache::FileSystem {
 public:
  explicit OneFileInMemory(std::string_view bytes) : bytes_(bytes) {}

  int open(const std::string&, int, mode_t) override { return 0; }
  int close(int) override { return 0; }
  int fstat(int, struct stat& status) override {
    status.st_mode = S_IFREG;
    status.st_size = static_cast<off_t>(bytes_.size());
    return 0;
  }
  ssize_t pread(int, char* data, std::size_t size, off_t offset) override {
    uphold(offset >= 0 && offset + size <= std::max<std::size_t>(bytes_.size(), 56),
           "reads stay within the file");
    return static_cast<ssize_t>(bytes_.copy(data, size, offset));
  }

 private:
  std::string_view bytes_;
};

/// Mends a bundle's checksums, which would otherwise keep every mutation from the code behind them.
std::string with_right_checksums(std::string bytes) {
  constexpr std::size_t header_bytes = 56;
  constexpr std::size_t record_bytes = 48;
  if (bytes.size() < header_bytes) return bytes;
  const auto put_digest = [&](std::size_t at, std::string_view data) {
    bytes.replace(at, cache::Digest::size, cache::Digest::of(data).raw());
  };
  const std::size_t count = std::min<std::size_t>(cache::load<std::uint32_t>(bytes, 28),
                                                  (bytes.size() - header_bytes) / record_bytes);
  for (std::size_t at = header_bytes; at < header_bytes + count * record_bytes; at += record_bytes) {
    const std::size_t offset = std::min(cache::load<std::uint64_t>(bytes, at + 32), bytes.size());
    std::string entry = bytes.substr(offset, cache::load<std::uint64_t>(bytes, at + 40));
    cache::seal(entry);
    bytes.replace(offset, entry.size(), entry);
    put_digest(at + 16, entry);
  }
  put_digest(40, bytes.substr(header_bytes, count * record_bytes));
  put_digest(8, bytes.substr(24, header_bytes - 24));
  return bytes;
}

bool read_bundle(std::string_view bytes) {
  OneFileInMemory files(bytes);
  return accepted_by([&] {
    const cache::Bundle bundle = cache::Bundle::open("bundle", files);
    accepted_by([&] { bundle.find(cache::Digest::of(bytes)); });
    bundle.for_each([](cache::Entry&&, std::uint64_t) {}, [](const std::string&) {});
    bundle.for_each([&](cache::Entry&& entry, std::uint64_t) {
      const auto found = bundle.find(entry.request_key);
      uphold(found && found->cubin == entry.cubin, "what a sound bundle lists, it finds");
    });
  });
}

}  // namespace

bool entry(std::string_view bytes) {
  cache::Entry entry;
  cache::peek(bytes, entry);
  std::string sealed(bytes);
  cache::seal(sealed);
  uphold(sealed == bytes || decode(bytes, entry) == cache::Verdict::damaged, "a wrong checksum is damage");
  if (decode(sealed, entry) != cache::Verdict::good) return false;

  cache::Entry again;
  uphold(decode(encode(entry), again) == cache::Verdict::good && again.inputs == entry.inputs &&
             again.cubin == entry.cubin,
         "what was read can be written and read again");
  return true;
}

bool bundle(std::string_view bytes) {
  read_bundle(bytes);
  return read_bundle(with_right_checksums(std::string(bytes)));
}

bool includes(std::string_view bytes) {
  const std::vector<source::Include> found = source::scan_includes(bytes);
  for (const source::Include& include : found) {
    const bool is_spelt =
        include.form == source::Include::Form::quoted || include.form == source::Include::Form::angled;
    uphold(include.name.empty() != is_spelt && include.name.size() < bytes.size(),
           "only a literal operand has a name");
  }
  const std::string after_a_line = "#include <first>\n" + std::string(bytes);
  uphold(source::scan_includes(after_a_line).size() == found.size() + 1,
         "an include hides none that follow it");
  return !found.empty();
}

bool cubin(std::string_view bytes) {
  accepted_by([&] { compiler::read_build_id(bytes); });
  accepted_by([&] { compiler::uninitialised_variables(bytes); });
  accepted_by([&] { compiler::symbol_pointed_at(bytes, "_Z5scaleIfLi128EEvPT_f"); });
  return accepted_by([&] {
    const KernelResources resources = compiler::read_resources(bytes, "_Z5scaleIfLi128EEvPT_f");
    uphold(resources.parameter_bytes.size() <= 1U << 16, "parameters are numbered in 16 bits");
  });
}

}  // namespace cukiln::fuzz
