#include "runtime/compiler/cuda_folders.hpp"

#include <dlfcn.h>
#include <link.h>
#include <llvm/ADT/STLExtras.h>

#include <climits>

#include "support/files.hpp"

namespace cukiln {

std::string own_folder() {
  static const char anchor = 0;
  Dl_info info{};
  link_map* module = nullptr;
  char origin[PATH_MAX] = {};
  // The loader's own record of the folder holds even if the library was named by a relative path.
  if (::dladdr1(&anchor, &info, reinterpret_cast<void**>(&module), RTLD_DL_LINKMAP) != 0 &&
      module->l_name[0] != '\0' && ::dlinfo(module, RTLD_DI_ORIGIN, origin) == 0) {
    const std::string file = real_path(join_path(origin, split_list(module->l_name, '/').back()));
    return file.empty() ? origin : parent_path(file);
  }
  return parent_path(real_path("/proc/self/exe"));
}

std::vector<std::string> cuda_library_folders(const std::string& wheel) {
  std::vector<std::string> folders;
  const auto add = [&](const std::string& folder) {
    std::string real = real_path(folder);
    if (!real.empty() && !llvm::is_contained(folders, real)) folders.push_back(std::move(real));
  };
  const auto add_matches = [&](const std::string& folder, const std::string& pattern) {
    if (folder.empty()) return;
    const std::vector<std::string> matches = matching_paths(folder, pattern);
    for (const std::string& match : llvm::reverse(matches)) add(match);
  };
  const auto add_wheels = [&](const std::string& folder, const std::string& packages) {
    add_matches(folder, packages + "nvidia/cu[0-9]*/lib");
    add_matches(folder, packages + "nvidia/" + wheel + "/lib");
  };
  std::vector<std::string> prefixes;
  const auto add_prefix = [&](const std::string& named) {
    // One toolkit often has several names, and searching it is much of what a cached compile costs.
    const std::string prefix = named.empty() ? "" : real_path(named);
    if (prefix.empty() || llvm::is_contained(prefixes, prefix)) return;
    prefixes.push_back(prefix);
    for (const char* pattern : {"targets/*/lib", "lib64", "lib", "extras/CUPTI/lib64"})
      add_matches(prefix, pattern);
    add_wheels(prefix, "");
    add_wheels(prefix, "lib/python3*/*-packages/");
  };

  for (const std::string& folder : split_list(environment("LD_LIBRARY_PATH"))) add(folder);
  add_prefix(environment("CUDA_HOME"));
  add_prefix(environment("CUDA_PATH"));
  // Inside a Python package, NVIDIA's wheels are its neighbours.
  const std::string own = own_folder();
  for (const char* up : {"../", "../../"}) add_wheels(own, up);
  add_prefix(own + "/../../.deps/cuda");
  add_prefix(parent_path(own));
  add_prefix(environment("VIRTUAL_ENV"));
  add_prefix(environment("CONDA_PREFIX"));
  add_prefix("/usr/local/cuda");
  const std::vector<std::string> versioned = matching_paths("/usr/local", "cuda-*");
  for (const std::string& prefix : llvm::reverse(versioned)) add_prefix(prefix);
  add_prefix("/opt/cuda");
  // The toolkit that cuKiln was built against, wherever that was.
  add_prefix(parent_path(CUKILN_BUILD_CUDA_INCLUDE));
  for (const char* folder :
       {"/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib64", "/usr/lib"}) {
    add(folder);
  }
  // Wheels that Python sees from elsewhere, as when PyTorch is the system's and cuKiln the user's.
  for (const std::string& folder : split_list(environment("PYTHONPATH"))) add_wheels(folder, "");
  for (const std::string& prefix : {environment("HOME") + "/.local", std::string("/usr/local"),
                                    parent_path(parent_path(real_path("/proc/self/exe")))}) {
    add_wheels(prefix, "lib/python3*/*-packages/");
  }
  return folders;
}

}  // namespace cukiln
