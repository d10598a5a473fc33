#include "runtime/compiler/toolkit.hpp"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/Path.h>

#include <climits>
#include <cstdio>
#include <cukiln/device.hpp>
#include <cukiln/error.hpp>

#include "cache/digest.hpp"
#include "runtime/compiler/cuda_folders.hpp"
#include "runtime/compiler/elf.hpp"
#include "support/files.hpp"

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

std::string build_id_of(const std::string& path) {
  const std::string id = read_build_id(read_start(path, 8192));
  return id.empty() ? cache::Digest::of(read_bytes(path, std::size_t{1} << 30, "the compiler")).hex() : id;
}

NvrtcInstall identified(NvrtcInstall install) {
  try {
    install.build_id = build_id_of(install.path);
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

int release_of(const std::vector<std::string>& folders) {
  int release = 0;
  return llvm::to_integer(defined_value(folders, "cuda_runtime_api.h", "CUDART_VERSION"), release, 10)
             ? release
             : 0;
}

}  // namespace

std::string cuda_version_text(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

std::string NvrtcInstall::description() const {
  return "NVRTC " + cuda_version_text(version) + " (build " + build_id + ")";
}

bool knows(int version, Target target) {
  if (version == 0) return true;
  switch (target.sm()) {
    case 75:
    case 80:
    case 86:
    case 87:
    case 89:
    case 90:
      return true;
    case 100:
    case 120:
      return !target.is_family() || version >= 12090;
    case 103:
    case 121:
      return version >= 12090;
    case 88:
    case 110:
      return version >= 13000;
    default:
      return target.sm() <= 101 ? version < 13000 : version > 13000;
  }
}

NvrtcInstall find_nvrtc(const std::string& chosen, std::optional<Target> target) {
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
  const auto prefer = [&](auto is_better) {
    if (llvm::any_of(installs, is_better)) std::erase_if(installs, std::not_fn(is_better));
  };
  if (target) prefer([&](const NvrtcInstall& one) { return knows(one.version, *target); });
  const int major = installs.front().version / 1000;
  if (llvm::any_of(installs, [&](const auto& one) { return one.version / 1000 < major; }))
    prefer(
        [newest = driver_major(folders)](const NvrtcInstall& one) { return one.version / 1000 <= newest; });
  return identified(installs.front());
}

ToolkitHeaders find_toolkit_headers(const NvrtcInstall& nvrtc, const std::vector<std::string>& named) {
  // Lower is better: the same release, an earlier one of its major version, a later one, any other.
  const auto distance = [&](const std::vector<std::string>& folders) {
    const int release = release_of(folders);
    if (folders.empty()) return INT_MAX;
    if (release / 1000 != nvrtc.version / 1000) return 2000;
    return release <= nvrtc.version ? nvrtc.version - release : 1000;
  };
  std::vector<std::string> own = header_folders_beside(parent_path(nvrtc.path));
  if (distance(own) != 0) {
    for (const std::string& folder : cuda_library_folders("cuda_runtime")) {
      if (std::vector<std::string> other = header_folders_beside(folder); distance(other) < distance(own))
        own = std::move(other);
    }
  }
  if (own.empty() && has_file("/usr/include", "cuda_fp16.h")) own = {"/usr/include"};

  ToolkitHeaders headers;
  for (const std::string& folder : named) {
    if (has_file(folder, "cccl")) headers.folders.push_back(folder + "/cccl");
  }
  headers.folders.insert(headers.folders.end(), own.begin(), own.end());
  std::vector<std::string> searched = named;
  searched.insert(searched.end(), headers.folders.begin(), headers.folders.end());
  headers.release = release_of(searched);
  headers.version = "CUDA " + (headers.release != 0 ? std::to_string(headers.release) : "none") + ", CCCL " +
                    defined_value(searched, "cuda/std/__cccl/version.h", "CCCL_VERSION");
  return headers;
}

Tool find_nvcc(const std::string& chosen) {
  std::vector<std::string> paths{chosen, join_path(chosen, "bin/nvcc"), join_path(chosen, "nvcc")};
  if (chosen.empty()) {
    paths = {environment("CUDA_HOME") + "/bin/nvcc", environment("CUDA_PATH") + "/bin/nvcc"};
    for (const std::string& folder : split_list(environment("PATH"))) paths.push_back(folder + "/nvcc");
    for (const std::string& folder : cuda_library_folders("cuda_nvcc")) {
      for (const char* up : {"/../bin/nvcc", "/../../../bin/nvcc"}) paths.push_back(folder + up);
    }
  }
  const auto found =
      llvm::find_if(paths, [](const std::string& path) { return llvm::sys::fs::can_execute(path); });
  if (found == paths.end()) {
    throw Error(ErrorCode::nvrtc_missing,
                (chosen.empty() ? "this template is compiled by nvcc, which is not on PATH or in CUDA_HOME"
                                : "there is no nvcc at '" + chosen + "' (CUKILN_NVCC)") +
                    "; install it (pip install nvidia-cuda-nvcc, or conda-forge's cuda-nvcc), or set "
                    "CUKILN_NVCC to its path");
  }
  Tool nvcc{real_path(*found)};
  const std::string folder = parent_path(nvcc.path);
  nvcc.version = release_of(header_folders_beside(folder));
  // Wheels can pair one nvcc with another release's back end, and the environment can add options.
  cache::Hasher build;
  for (const std::string& part :
       {nvcc.path, folder + "/ptxas", folder + "/cudafe++", folder + "/../nvvm/bin/cicc"}) {
    const std::string start = read_start(part, 8192);
    std::uint64_t size = 0;
    build.add(start).add(llvm::sys::fs::file_size(part, size) ? 0 : size);
  }
  for (const char* variable : {"NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN"})
    build.add(environment(variable));
  nvcc.description = "nvcc " + cuda_version_text(nvcc.version) + " (build " + build.finish().hex() + ")";
  return nvcc;
}

Tool find_linker(const std::string& compiler, int version) {
  const std::string beside = parent_path(compiler);
  std::vector<std::string> folders = cuda_library_folders("nvjitlink");
  if (!beside.empty())
    folders.insert(folders.begin(),
                   {beside, beside + "/../../nvjitlink/lib", beside + "/../lib64", beside + "/../lib"});
  const std::vector<int> majors = version != 0 ? std::vector{version / 1000} : std::vector{15, 14, 13, 12};
  for (const int major : majors) {
    for (const std::string& folder : folders) {
      const std::string path = real_path(folder + "/libnvJitLink.so." + std::to_string(major));
      if (!path.empty()) return {path, major * 1000, "nvJitLink (build " + build_id_of(path) + ")"};
    }
  }
  throw Error(ErrorCode::nvrtc_missing,
              "linking needs the nvJitLink of CUDA " + (version != 0 ? cuda_version_text(version) : "12.8") +
                  " or a later minor version, which is in none of " + llvm::join(folders, ", ") +
                  "; install it (pip install nvidia-nvjitlink, or conda-forge's libnvjitlink)");
}

}  // namespace cukiln::compiler
