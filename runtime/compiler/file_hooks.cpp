#include "runtime/compiler/file_hooks.hpp"

#include <dlfcn.h>
#include <link.h>
#include <stdio_ext.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <mutex>
#include <span>
#include <string_view>

namespace cukiln::compiler {
namespace {

thread_local ServedFiles* served_files = nullptr;

bool is_served(std::string_view path) {
  return served_files != nullptr && !path.starts_with("/proc/") && !path.starts_with("/sys/") &&
         !path.starts_with("/dev/");
}

int served_stat(const char* path, struct stat* status) noexcept {
  if (!is_served(path)) return ::stat(path, status);
  const ServedFile& file = served_files->file(path);
  if (file.number == 0) {
    errno = ENOENT;
    return -1;
  }
  *status = {};
  status->st_dev = status->st_nlink = 1;
  status->st_ino = file.number;
  status->st_mode = S_IFREG | 0444;
  status->st_size = static_cast<off_t>(file.bytes.size());
  return 0;
}

int served_versioned_stat(int, const char* path, struct stat* status) noexcept {
  return served_stat(path, status);
}

std::FILE* served_fopen(const char* path, const char* mode) noexcept {
  if (!is_served(path) || mode[0] != 'r') return std::fopen(path, mode);
  served_files->note_open();
  const ServedFile& file = served_files->file(path);
  if (file.number == 0) {
    errno = ENOENT;
    return nullptr;
  }
  std::FILE* opened = ::fmemopen(const_cast<char*>(file.bytes.data()), file.bytes.size(), "r");
  // NVRTC reads a character at a time.
  if (opened != nullptr) ::__fsetlocking(opened, FSETLOCKING_BYCALLER);
  return opened;
}

void* hook_for(std::string_view name) {
  if (name == "fopen" || name == "fopen64") return reinterpret_cast<void*>(served_fopen);
  if (name == "stat" || name == "stat64") return reinterpret_cast<void*>(served_stat);
  if (name == "__xstat" || name == "__xstat64") return reinterpret_cast<void*>(served_versioned_stat);
  return nullptr;
}

/// Whether the loader made this page read-only once it had relocated the library.
bool is_sealed(Elf64_Addr page, Elf64_Addr page_bytes) {
  std::pair range(page, page + page_bytes);
  const auto has_it = [](dl_phdr_info* module, std::size_t, void* data) {
    const auto [first, last] = *static_cast<decltype(range)*>(data);
    for (const Elf64_Phdr& segment : std::span(module->dlpi_phdr, module->dlpi_phnum)) {
      const Elf64_Addr start = module->dlpi_addr + segment.p_vaddr;
      if (segment.p_type == PT_GNU_RELRO && start < last && last <= start + segment.p_memsz) return 1;
    }
    return 0;
  };
  return ::dl_iterate_phdr(has_it, &range) != 0;
}

void overwrite(Elf64_Addr slot, void* function) {
  const auto page_bytes = static_cast<Elf64_Addr>(::sysconf(_SC_PAGESIZE));
  const Elf64_Addr page = slot / page_bytes * page_bytes;
  const bool sealed = is_sealed(page, page_bytes);
  if (sealed && ::mprotect(reinterpret_cast<void*>(page), page_bytes, PROT_READ | PROT_WRITE) != 0) return;
  __atomic_store_n(reinterpret_cast<void**>(slot), function, __ATOMIC_RELEASE);
  if (sealed) ::mprotect(reinterpret_cast<void*>(page), page_bytes, PROT_READ);
}

}  // namespace

void hook_file_calls(void* library) {
  link_map* module = nullptr;
  if (::dlinfo(library, RTLD_DI_LINKMAP, &module) != 0) return;
  const auto value = [&](Elf64_Sxword tag) -> Elf64_Xword {
    for (const Elf64_Dyn* entry = module->l_ld; entry->d_tag != DT_NULL; ++entry) {
      if (entry->d_tag == tag) return entry->d_un.d_val;
    }
    return 0;
  };
  const auto* symbols = reinterpret_cast<const Elf64_Sym*>(value(DT_SYMTAB));
  const auto* names = reinterpret_cast<const char*>(value(DT_STRTAB));
  const auto table = [&](Elf64_Sxword address, Elf64_Sxword bytes) {
    return std::span(reinterpret_cast<const Elf64_Rela*>(value(address)), value(bytes) / sizeof(Elf64_Rela));
  };

  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  for (const auto relocations :
       {table(DT_JMPREL, DT_PLTRELSZ), table(DT_RELA, DT_RELASZ).subspan(value(DT_RELACOUNT))}) {
    for (const Elf64_Rela& relocation : relocations) {
      if (void* hook = hook_for(names + symbols[ELF64_R_SYM(relocation.r_info)].st_name))
        overwrite(module->l_addr + relocation.r_offset, hook);
    }
  }
}

ServedFiles::ServedFiles(const FileServer& server) : server_(server) { served_files = this; }

ServedFiles::~ServedFiles() { served_files = nullptr; }

const ServedFile& ServedFiles::file(const char* path) {
  const auto [known, is_new] = known_.try_emplace(path);
  if (is_new) known->second = server_(known->first);
  return known->second;
}

}  // namespace cukiln::compiler
