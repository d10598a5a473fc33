#include "runtime/compiler/toolkit.hpp"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/Path.h>

#include <cstdio>
#include <cukiln/device.hpp>
#include <cukiln/error.hpp>

#include "cache/digest.hpp"
#include "runtime/compiler/elf.hpp"
#include "runtime/cuda_folders.hpp"
#include "runtime/files.hpp"

namespace cukiln::compiler {
namespace {

constexpr const char* how_to_get_nvrtc =
    "cuKiln needs NVRTC 12.8 or later: install it (pip install nvidia-cuda-nvrtc, or conda-forge's "
    "cuda-nvrtc), "
    "or set CUKILN_NVRTC to its path";

/// 12080 from "libnvrtc.so.12.8.93", and 12000 from "libnvrtc.so.12".
int version_in_name(const std::string& path) {
  const std::size_t at = path.rfind(".so.");
  unsigned short major = 0;
  unsigned short minor = 0;
  if (at != std::string::npos) std::sscanf(path.c_str() + at, ".so.%hu.%hu", &major, &minor);
  return major * 1000 + minor * 10;
}

/// Names a library and its builtins, leaving the build id for the one that is chosen.
NvrtcInstall install_at(const std::string& path) {
  NvrtcInstall install{.path = real_path(path)};
  install.version = version_in_name(install.path);
  const bool alt = llvm::sys::path::filename(install.path).contains(".alt.");
  const std::string major = install.version != 0 ? std::to_string(install.version / 1000) : "*";
  const std::string pattern = std::string("libnvrtc-builtins") + (alt ? ".alt" : "") + ".so." + major + ".*";
  int builtins_version = 0;
  for (const std::string& folder : {parent_path(install.path), parent_path(absolute_path(path))}) {
    for (const std::string& builtins : matching_paths(folder, pattern)) {
      const int version = version_in_name(builtins);
      if (version <= builtins_version || (install.version % 1000 != 0 && version != install.version))
        continue;
      install.builtins_path = builtins;
      builtins_version = version;
    }
  }
  if (builtins_version != 0) install.version = builtins_version;
  return install;
}

void add_installs(const std::string& folder, std::vector<NvrtcInstall>& installs) {
  // By name, since listing a system's library folder takes longer than a whole cache hit.
  for (int major = 15; major >= 11; --major) {
    const std::string path = folder + "/libnvrtc.so." + (major == 11 ? "11.2" : std::to_string(major));
    if (llvm::sys::fs::is_regular_file(path)) installs.push_back(install_at(path));
  }
}

NvrtcInstall identified(NvrtcInstall install) {
  try {
    install.build_id = read_build_id(read_start(install.path, 8192));
    if (install.build_id.empty()) {
      install.build_id = cache::Digest::of(read_bytes(install.path, std::size_t{1} << 30, "NVRTC")).hex();
    }
  } catch (const Error& error) {
    throw Error(ErrorCode::nvrtc_missing,
                "'" + install.path + "' is not an NVRTC library (" + error.what() + "); " + how_to_get_nvrtc);
  }
  return install;
}

/// Read from the name of the driver's library where that tells, so that a cache hit need not open it.
int driver_major(const std::vector<std::string>& folders) {
  for (const std::string& folder : folders) {
    const std::string library = real_path(folder + "/libcuda.so.1");
    if (library.empty()) continue;
    const int branch = version_in_name(library) / 1000;
    if (branch < 100) break;
    return branch >= 580 ? 13 : (branch >= 525 ? 12 : 11);
  }
  return driver_version() / 1000;
}

bool has_file(const std::string& folder, const char* name) {
  return llvm::sys::fs::exists(join_path(folder, name));
}

/// The include folders that go with a folder of libraries, in a toolkit, a conda prefix or a set of wheels.
std::vector<std::string> header_folders_beside(const std::string& library_folder) {
  std::vector<std::string> folders;
  for (const char* pattern : {"../include", "../targets/*/include", "../../cuda_runtime/include"}) {
    for (const std::string& folder : matching_paths(library_folder, pattern)) {
      if (folders.empty() && has_file(folder, "cuda_fp16.h")) folders.push_back(real_path(folder));
    }
  }
  if (folders.empty()) return folders;
  for (const char* other : {"cccl", "../../cuda_cccl/include", "../../cuda_nvcc/include"}) {
    if (has_file(folders.front(), other)) folders.push_back(real_path(join_path(folders.front(), other)));
  }
  return folders;
}

/// The value of a #define near the top of the first such header among `folders`.
std::string defined_value(const std::vector<std::string>& folders, const char* header,
                          const std::string& macro) {
  for (const std::string& folder : folders) {
    const std::string text = read_start(join_path(folder, header), 32768);
    const llvm::StringRef rest = llvm::StringRef(text).split("define " + macro + " ").second;
    if (!rest.empty()) return rest.ltrim().take_while(llvm::isAlnum).str();
  }
  return "none";
}

}  // namespace

std::string cuda_version_text(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

std::string NvrtcInstall::description() const {
  return "NVRTC " + cuda_version_text(version) + " (build " + build_id + ")";
}

const NvrtcInstall& prefer_loadable(const std::vector<NvrtcInstall>& candidates, int driver_major) {
  const auto loadable =
      llvm::find_if(candidates, [&](const auto& one) { return one.version / 1000 <= driver_major; });
  return loadable != candidates.end() ? *loadable : candidates.front();
}

NvrtcInstall find_nvrtc(const std::string& chosen) {
  std::vector<NvrtcInstall> installs;
  if (!chosen.empty()) {
    if (llvm::sys::fs::is_regular_file(chosen)) return identified(install_at(chosen));
    add_installs(chosen, installs);
    if (!installs.empty()) return identified(installs.front());
    throw Error(ErrorCode::nvrtc_missing,
                "there is no NVRTC at '" + chosen + "' (CUKILN_NVRTC); " + how_to_get_nvrtc);
  }

  const std::vector<std::string> folders = cuda_library_folders("cuda_nvrtc");
  for (const std::string& folder : folders) add_installs(folder, installs);
  std::string too_old;
  std::erase_if(installs, [&](const NvrtcInstall& install) {
    if (install.version >= oldest_nvrtc) return false;
    too_old += "found NVRTC " + cuda_version_text(install.version) + " at " + install.path + "; ";
    return true;
  });
  if (installs.empty()) {
    throw Error(ErrorCode::nvrtc_missing,
                "no usable NVRTC in " + llvm::join(folders, ", ") + "; " + too_old + how_to_get_nvrtc);
  }
  const int major = installs.front().version / 1000;
  const bool has_older = llvm::any_of(installs, [&](const auto& one) { return one.version / 1000 < major; });
  return identified(has_older ? prefer_loadable(installs, driver_major(folders)) : installs.front());
}

bool is_toolkit_folder(const std::string& folder) {
  // A system's folder may hold a toolkit's headers among others, whose edits must still be seen.
  if (folder == "/usr/include" || folder == "/usr/local/include") return false;
  const bool cccl = llvm::sys::path::filename(folder) == "cccl";
  return has_file(folder, cccl ? "../cuda_runtime_api.h" : "cuda_runtime_api.h");
}

ToolkitHeaders find_toolkit_headers(const NvrtcInstall& nvrtc, const std::vector<std::string>& named) {
  std::vector<std::string> own = header_folders_beside(parent_path(nvrtc.path));
  if (own.empty()) {
    for (const std::string& folder : cuda_library_folders("cuda_runtime")) {
      if (own.empty()) own = header_folders_beside(folder);
    }
  }
  if (own.empty() && has_file("/usr/include", "cuda_fp16.h")) own = {"/usr/include"};
  ToolkitHeaders headers{.folders = named};
  for (const std::string& folder : named) {
    if (has_file(folder, "cccl")) headers.folders.push_back(folder + "/cccl");
  }
  headers.folders.insert(headers.folders.end(), own.begin(), own.end());
  headers.version = "CUDA " + defined_value(headers.folders, "cuda_runtime_api.h", "CUDART_VERSION") +
                    ", CCCL " + defined_value(headers.folders, "cuda/std/__cccl/version.h", "CCCL_VERSION");
  return headers;
}

}  // namespace cukiln::compiler
