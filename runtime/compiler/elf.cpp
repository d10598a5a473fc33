#include "runtime/compiler/elf.hpp"

#include <elf.h>
#include <llvm/ADT/StringExtras.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <cukiln/error.hpp>
#include <optional>
#include <vector>

namespace cukiln::compiler {
namespace {

[[noreturn]] void malformed(const std::string& what) { throw Error(ErrorCode::invalid_file, what); }

std::string_view slice(std::string_view bytes, std::uint64_t offset, std::uint64_t size) {
  if (offset > bytes.size() || size > bytes.size() - offset) malformed("an ELF record lies outside its file");
  return bytes.substr(offset, size);
}

template <class Record>
Record record_at(std::string_view bytes, std::uint64_t offset) {
  Record record;
  std::memcpy(&record, slice(bytes, offset, sizeof record).data(), sizeof record);
  return record;
}

Elf64_Ehdr elf_header(std::string_view bytes) {
  if (!bytes.starts_with(ELFMAG) || record_at<Elf64_Ehdr>(bytes, 0).e_ident[EI_CLASS] != ELFCLASS64) {
    malformed("not a 64-bit ELF file");
  }
  return record_at<Elf64_Ehdr>(bytes, 0);
}

bool is_named(std::string_view strings, std::uint64_t offset, std::string_view name) {
  return offset + name.size() < strings.size() && strings.substr(offset, name.size()) == name &&
         strings[offset + name.size()] == '\0';
}

class Cubin {
 public:
  explicit Cubin(std::string_view bytes) : bytes_(bytes) {
    const Elf64_Ehdr header = elf_header(bytes);
    if (header.e_machine != EM_CUDA) malformed("the ELF file is not a cubin");
    table_ = slice(bytes, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
    names_ = contents(section_at(header.e_shstrndx));
  }

  std::optional<Elf64_Shdr> section(std::string_view name) const {
    for (std::size_t index = 0; index < table_.size() / sizeof(Elf64_Shdr); ++index) {
      if (is_named(names_, section_at(index).sh_name, name)) return section_at(index);
    }
    return std::nullopt;
  }

  std::optional<std::uint32_t> symbol_index(std::string_view name) const {
    const std::optional<Elf64_Shdr> table = section(".symtab");
    if (!table) return std::nullopt;
    const std::string_view symbols = contents(*table);
    const std::string_view strings = contents(section_at(table->sh_link));
    for (std::uint32_t index = 0; index < symbols.size() / sizeof(Elf64_Sym); ++index) {
      if (is_named(strings, record_at<Elf64_Sym>(symbols, index * sizeof(Elf64_Sym)).st_name, name))
        return index;
    }
    return std::nullopt;
  }

  /// A record is a format, an attribute and a 16-bit value, which in format 4 is the length of a payload.
  template <class Visit>
  void for_each_attribute(const std::string& section_name, Visit visit) const {
    constexpr std::uint8_t with_payload = 4;
    const std::optional<Elf64_Shdr> found = section(section_name);
    const std::string_view records = found ? contents(*found) : std::string_view();
    for (std::size_t at = 0; at < records.size(); at += 4) {
      if (record_at<std::uint8_t>(records, at) != with_payload) continue;
      const std::string_view payload = slice(records, at + 4, record_at<std::uint16_t>(records, at + 2));
      visit(record_at<std::uint8_t>(records, at + 1), payload);
      at += payload.size();
    }
  }

 private:
  Elf64_Shdr section_at(std::size_t index) const {
    return record_at<Elf64_Shdr>(table_, index * sizeof(Elf64_Shdr));
  }
  std::string_view contents(const Elf64_Shdr& section) const {
    return slice(bytes_, section.sh_offset, section.sh_size);
  }

  std::string_view bytes_;
  std::string_view table_;
  std::string_view names_;
};

enum NvInfo : std::uint8_t {
  launch_bounds = 0x05,
  min_stack_size = 0x12,
  parameter = 0x17,
  register_count = 0x2f,
  large_parameter = 0x45,
};

int clamped(std::uint64_t value) { return static_cast<int>(std::min<std::uint64_t>(value, INT32_MAX)); }

}  // namespace

KernelResources read_resources(std::string_view bytes, std::string_view symbol) {
  const Cubin cubin(bytes);
  const std::string name(symbol);
  const std::optional<std::uint32_t> index = cubin.symbol_index(symbol);
  if (!index || !cubin.section(".text." + name)) malformed("the cubin has no kernel '" + name + "'");
  const auto word = [](std::string_view payload, std::size_t at) {
    return record_at<std::uint32_t>(payload, 4 * at);
  };

  KernelResources resources;
  cubin.for_each_attribute(".nv.info", [&](std::uint8_t attribute, std::string_view payload) {
    if ((attribute != register_count && attribute != min_stack_size) || word(payload, 0) != *index) return;
    (attribute == register_count ? resources.registers : resources.stack_bytes) = clamped(word(payload, 1));
  });
  cubin.for_each_attribute(".nv.info." + name, [&](std::uint8_t attribute, std::string_view payload) {
    if (attribute == launch_bounds) {
      resources.max_threads = clamped(std::uint64_t{word(payload, 0)} * word(payload, 1) * word(payload, 2));
    } else if (attribute == parameter || attribute == large_parameter) {
      const std::size_t ordinal = record_at<std::uint16_t>(payload, 4);
      if (ordinal >= resources.parameter_bytes.size()) resources.parameter_bytes.resize(ordinal + 1);
      resources.parameter_bytes[ordinal] =
          attribute == parameter ? word(payload, 2) >> 18 : word(payload, 2) & 0xffff;
    }
  });
  if (const std::optional<Elf64_Shdr> shared = cubin.section(".nv.shared." + name)) {
    // From sm_90 on, the section starts with memory that the driver reserves for itself.
    const int reserved = cubin.symbol_index(".nv.reservedSmem.offset0") ? 1024 : 0;
    resources.static_shared_bytes = std::max(0, clamped(shared->sh_size) - reserved);
  }
  return resources;
}

std::string read_build_id(std::string_view start) {
  const Elf64_Ehdr header = elf_header(start);
  const auto padded = [](std::uint64_t size) { return (size + 3) / 4 * 4; };
  for (std::size_t index = 0; index < header.e_phnum; ++index) {
    const auto segment = record_at<Elf64_Phdr>(start, header.e_phoff + index * sizeof(Elf64_Phdr));
    if (segment.p_type != PT_NOTE || segment.p_offset >= start.size()) continue;
    const std::string_view notes = start.substr(segment.p_offset, segment.p_filesz);
    for (std::uint64_t at = 0; at + sizeof(Elf64_Nhdr) <= notes.size();) {
      const auto note = record_at<Elf64_Nhdr>(notes, at);
      at += sizeof note + padded(note.n_namesz);
      if (note.n_type == NT_GNU_BUILD_ID)
        return llvm::toHex(llvm::StringRef(slice(notes, at, note.n_descsz)), true);
      at += padded(note.n_descsz);
    }
  }
  return {};
}

}  // namespace cukiln::compiler
