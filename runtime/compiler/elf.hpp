// Bounds-checked reading of the two kinds of ELF file that cuKiln meets: cubins, and NVRTC itself.
#pragma once

#include <cukiln/binary.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace cukiln::compiler {

/// The resources of the kernel `symbol`, all but its spills, which only the log has.
/// Throws invalid_file for anything but a cubin with that kernel.
KernelResources read_resources(std::string_view cubin, std::string_view symbol);

/// The symbols of a cubin's kernels. These and the rest throw invalid_file for anything but a cubin.
std::vector<std::string> kernel_symbols(std::string_view cubin);

/// The symbols of its __device__ variables that have no initial value, empty classes aside.
std::vector<std::string> uninitialised_variables(std::string_view cubin);

/// The symbol whose address the variable `pointer` starts with; empty without one.
std::string symbol_pointed_at(std::string_view cubin, std::string_view pointer);

/// What it was compiled for. A family's cubin reads as that of its first architecture, which runs on the same
/// GPUs.
Target target_of(std::string_view cubin);

/// Whether it has yet to be linked.
bool is_relocatable(std::string_view cubin);

/// The GNU build id in hex, from the first bytes of a shared library; empty without one.
/// Throws invalid_file when they are not ELF.
std::string read_build_id(std::string_view library_start);

}  // namespace cukiln::compiler
