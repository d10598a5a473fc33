#include "runtime/compiler/elf.hpp"

#include <elf.h>
#include <llvm/ADT/STLExtras.h>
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

std::string_view string_at(std::string_view strings, std::uint64_t offset) {
  const std::string_view rest = strings.substr(std::min<std::uint64_t>(offset, strings.size()));
  return rest.substr(0, rest.find('\0'));
}

class Cubin {
 public:
  explicit Cubin(std::string_view bytes) : bytes_(bytes) {
    const Elf64_Ehdr header = elf_header(bytes);
    if (header.e_machine != EM_CUDA) malformed("the ELF file is not a cubin");
    table_ = slice(bytes, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
    names_ = contents(section_at(header.e_shstrndx));
  }

  std::optional<std::size_t> section_index(std::string_view name) const {
    for (std::size_t index = 0; index < table_.size() / sizeof(Elf64_Shdr); ++index) {
      if (string_at(names_, section_at(index).sh_name) == name) return index;
    }
    return std::nullopt;
  }

  std::optional<Elf64_Shdr> section(std::string_view name) const {
    const std::optional<std::size_t> index = section_index(name);
    return index ? std::optional(section_at(*index)) : std::nullopt;
  }

  /// Empty without the section.
  std::string_view contents(std::string_view name) const {
    const std::optional<Elf64_Shdr> found = section(name);
    return found ? contents(*found) : std::string_view();
  }

  struct Symbol : Elf64_Sym {
    std::string_view name;
  };

  std::vector<Symbol> symbols() const {
    std::vector<Symbol> all;
    const std::optional<Elf64_Shdr> table = section(".symtab");
    if (!table) return all;
    const std::string_view records = contents(*table);
    const std::string_view strings = contents(section_at(table->sh_link));
    for (std::size_t at = 0; at + sizeof(Elf64_Sym) <= records.size(); at += sizeof(Elf64_Sym)) {
      const auto symbol = record_at<Elf64_Sym>(records, at);
      all.push_back({symbol, string_at(strings, symbol.st_name)});
    }
    return all;
  }

  std::optional<std::uint32_t> symbol_index(std::string_view name) const {
    const std::vector<Symbol> all = symbols();
    const auto found =
        std::find_if(all.begin(), all.end(), [&](const Symbol& one) { return one.name == name; });
    return found != all.end() ? std::optional<std::uint32_t>(found - all.begin()) : std::nullopt;
  }

  /// A record is a format, an attribute and a 16-bit value, which in format 4 is the length of a payload.
  template <class Visit>
  void for_each_attribute(const std::string& section_name, Visit visit) const {
    constexpr std::uint8_t with_payload = 4;
    const std::string_view records = contents(section_name);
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
  if (!index || !llvm::is_contained(kernel_symbols(bytes), name))
    malformed("the cubin has no kernel '" + name + "'");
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

std::vector<std::string> kernel_symbols(std::string_view bytes) {
  constexpr unsigned char entry_point = 0x10;
  std::vector<std::string> names;
  for (const Cubin::Symbol& symbol : Cubin(bytes).symbols()) {
    if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && (symbol.st_other & entry_point) != 0 &&
        symbol.st_shndx != SHN_UNDEF)
      names.emplace_back(symbol.name);
  }
  return names;
}

std::vector<std::string> uninitialised_variables(std::string_view bytes) {
  const Cubin cubin(bytes);
  const std::optional<std::size_t> section = cubin.section_index(".nv.global");
  std::vector<std::string> names;
  for (const Cubin::Symbol& symbol : section ? cubin.symbols() : std::vector<Cubin::Symbol>()) {
    if (symbol.st_shndx == section && symbol.st_size > 1) names.emplace_back(symbol.name);
  }
  return names;
}

std::string symbol_pointed_at(std::string_view bytes, std::string_view pointer) {
  const Cubin cubin(bytes);
  const std::vector<Cubin::Symbol> symbols = cubin.symbols();
  const std::optional<std::uint32_t> index = cubin.symbol_index(pointer);
  for (const auto& [section, size] : {std::pair(".rela.nv.global.init", sizeof(Elf64_Rela)),
                                      std::pair(".rel.nv.global.init", sizeof(Elf64_Rel))}) {
    const std::string_view records = cubin.contents(section);
    for (std::size_t at = 0; index && at < records.size(); at += size) {
      const auto relocation = record_at<Elf64_Rel>(records, at);
      if (relocation.r_offset == symbols[*index].st_value && ELF64_R_SYM(relocation.r_info) < symbols.size())
        return std::string(symbols[ELF64_R_SYM(relocation.r_info)].name);
    }
  }
  return {};
}

Target target_of(std::string_view bytes) {
  const Cubin cubin(bytes);
  const Elf64_Ehdr header = elf_header(bytes);
  const bool is_old_layout = header.e_ident[EI_ABIVERSION] <= 7;
  // CUDA 12 marks the "a" in the flags, and CUDA 13 in the first record of this section.
  const bool is_specific = (header.e_flags & (is_old_layout ? 0x800 : 0x8)) != 0 ||
                           cubin.contents(".nv.compat").starts_with("\x02\x09\x01");
  return Target::parse("sm_" + std::to_string(header.e_flags >> (is_old_layout ? 0 : 8) & 0xff) +
                       (is_specific ? "a" : ""));
}

bool is_relocatable(std::string_view bytes) { return elf_header(bytes).e_type == ET_REL; }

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
