cmake_minimum_required(VERSION 3.22)
# C is enabled for the C samples and because LLVM's package configuration needs it.
project(cukiln VERSION 0.1.0 DESCRIPTION "Specialises, caches and launches CUDA kernel templates" LANGUAGES C CXX)

option(CUKILN_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(CUKILN_BUILD_SAMPLES "Build the samples" ${PROJECT_IS_TOP_LEVEL})
option(CUKILN_BUILD_BENCHMARKS "Build the host benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(CUKILN_FLEET "Build the fleet tier, which needs the headers of hiredis and OpenSSL" ON)
option(CUKILN_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)
option(CUKILN_REDISTRIBUTABLE "Never look for NVRTC in the toolkit of this build, whose path means nothing elsewhere" OFF)
set(CUKILN_SANITIZE "" CACHE STRING "Sanitizers for the host code, as given to -fsanitize")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

include(cmake/BuildSettings.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Deploy.cmake)
include(cmake/EmbedFiles.cmake)
include(cmake/Operations.cmake)

configure_file(cmake/version.hpp.in include/cukiln/version.hpp)
# Installed too, so that a program needs no DLPack of its own.
configure_file(${CUKILN_DLPACK_INCLUDE}/dlpack/dlpack.h include/cukiln/third_party/dlpack.h COPYONLY)
add_library(cukiln_headers INTERFACE)
target_include_directories(cukiln_headers INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>
  $<INSTALL_INTERFACE:include>)
target_compile_features(cukiln_headers INTERFACE cxx_std_17)

add_subdirectory(support)
add_subdirectory(cache)
add_subdirectory(runtime)
add_subdirectory(operation)
add_subdirectory(kernel_templates)
add_subdirectory(c_api)
add_subdirectory(testing)
add_subdirectory(tools)
include(cmake/Install.cmake)

if(CUKILN_BUILD_TESTS)
  enable_testing()
endif()
if(CUKILN_BUILD_SAMPLES)
  add_subdirectory(samples)
endif()
if(CUKILN_BUILD_BENCHMARKS)
  add_subdirectory(benchmarks)
endif()

if(CUKILN_BUILD_TESTS)
  add_subdirectory(tests)
endif()
