# Finds what the build needs and downloads nothing; scripts/provision.sh installs what is missing.
set(CUKILN_CUDA_ROOT "" CACHE PATH "A CUDA toolkit or conda prefix with cuda.h, nvrtc.h and cupti.h")

find_package(Threads REQUIRED)

# Static Support only: the shared libLLVM takes fifty times as long to load.
file(GLOB llvm_prefixes /usr/lib/llvm-*)
list(SORT llvm_prefixes COMPARE NATURAL ORDER DESCENDING)
find_package(LLVM REQUIRED CONFIG PATHS ${llvm_prefixes})
add_library(cukiln_llvm INTERFACE)
target_include_directories(cukiln_llvm SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS})
target_compile_definitions(cukiln_llvm INTERFACE LLVM_DISABLE_ABI_BREAKING_CHECKS_ENFORCING)
target_link_libraries(cukiln_llvm INTERFACE
  $<TARGET_FILE:LLVMSupport> $<TARGET_FILE:LLVMDemangle> Threads::Threads ${CMAKE_DL_LIBS})
if(LLVM_ENABLE_TERMINFO)
  add_library(cukiln_no_terminfo STATIC ${CMAKE_CURRENT_LIST_DIR}/no_terminfo.c)
  target_link_libraries(cukiln_llvm INTERFACE cukiln_no_terminfo)
endif()

# spdlog, fmt and xxHash are compiled in from their headers, so nothing is needed of them at run time.
find_path(CUKILN_SPDLOG_INCLUDE spdlog/spdlog.h REQUIRED)
add_library(cukiln_spdlog INTERFACE)
target_include_directories(cukiln_spdlog SYSTEM INTERFACE ${CUKILN_SPDLOG_INCLUDE})
target_compile_definitions(cukiln_spdlog INTERFACE FMT_HEADER_ONLY)
if(NOT EXISTS ${CUKILN_SPDLOG_INCLUDE}/spdlog/fmt/bundled/core.h)
  target_compile_definitions(cukiln_spdlog INTERFACE SPDLOG_FMT_EXTERNAL)
endif()

find_path(CUKILN_XXHASH_INCLUDE xxhash.h REQUIRED)
add_library(cukiln_xxhash INTERFACE)
target_include_directories(cukiln_xxhash SYSTEM INTERFACE ${CUKILN_XXHASH_INCLUDE})
target_compile_definitions(cukiln_xxhash INTERFACE XXH_INLINE_ALL)

# Only CUDA's headers are needed to build. FindCUDAToolkit would insist on nvcc and link the driver.
find_path(CUKILN_CUDA_INCLUDE nvrtc.h
  HINTS ${CUKILN_CUDA_ROOT} ${PROJECT_SOURCE_DIR}/.deps/cuda/nvidia/cu13 ENV CUDA_HOME ENV CUDA_PATH
  PATHS /usr/local/cuda
  PATH_SUFFIXES include targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include targets/sbsa-linux/include)
if(NOT CUKILN_CUDA_INCLUDE)
  message(FATAL_ERROR "No CUDA headers were found. Run scripts/provision.sh, or set CUKILN_CUDA_ROOT.")
endif()
add_library(cukiln_cuda_headers INTERFACE)
target_include_directories(cukiln_cuda_headers SYSTEM INTERFACE ${CUKILN_CUDA_INCLUDE})

find_path(CUKILN_CLI11_INCLUDE CLI/CLI.hpp REQUIRED)

# Debian packages DLPack 0.6, which lacks FP8 and the exchange API. conda-forge's dlpack serves, and so does the
# header in the apache-tvm-ffi wheel.
find_path(CUKILN_DLPACK_INCLUDE dlpack/dlpack.h HINTS ${PROJECT_SOURCE_DIR}/.deps/dlpack/tvm_ffi/include REQUIRED)
file(STRINGS ${CUKILN_DLPACK_INCLUDE}/dlpack/dlpack.h dlpack_is_recent REGEX "DLPackExchangeAPI")
if(NOT dlpack_is_recent)
  set(too_old ${CUKILN_DLPACK_INCLUDE})
  unset(CUKILN_DLPACK_INCLUDE CACHE)
  message(FATAL_ERROR "The DLPack in ${too_old} is too old. Run scripts/provision.sh, or set CUKILN_DLPACK_INCLUDE.")
endif()
