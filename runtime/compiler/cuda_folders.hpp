// Where cuKiln's own files and NVIDIA's libraries lie. Nothing here opens a library.
#pragma once

#include <cukiln/export.hpp>
#include <string>
#include <vector>

namespace cukiln {

/// The folder of the library or executable that holds this code.
std::string own_folder();

/// The folders that exist and may hold one of NVIDIA's libraries, best first. `wheel` is the library's folder
/// in NVIDIA's CUDA 12 wheels, such as "cuda_nvrtc" or "cuda_cupti".
CUKILN_API std::vector<std::string> cuda_library_folders(const std::string& wheel);

}  // namespace cukiln
