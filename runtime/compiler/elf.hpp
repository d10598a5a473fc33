// Bounds-checked reading of the two kinds of ELF file that cuKiln meets: cubins, and NVRTC itself.
#pragma once

#include <cukiln/binary.hpp>
#include <string>
#include <string_view>

namespace cukiln::compiler {

/// The resources of the kernel `symbol`, all but its spills, which only the log has.
/// Throws invalid_file for anything but a cubin with that kernel.
KernelResources read_resources(std::string_view cubin, std::string_view symbol);

/// The GNU build id in hex, from the first bytes of a shared library; empty without one.
/// Throws invalid_file when they are not ELF.
std::string read_build_id(std::string_view library_start);

}  // namespace cukiln::compiler
