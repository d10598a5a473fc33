# Builds the wheel's native parts; pyproject.toml drives it. The wheel holds the tool, the worker and the two
# libraries in the folders that they have in any installation.
cmake_minimum_required(VERSION 3.26)
project(cukiln_python LANGUAGES CXX)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)

set(CUKILN_PREFIX "" CACHE PATH "An installed cuKiln of this version to package, in place of building it again")
if(CUKILN_PREFIX)
  find_package(cukiln ${SKBUILD_PROJECT_VERSION} EXACT REQUIRED CONFIG PATHS ${CUKILN_PREFIX} NO_DEFAULT_PATH)
  set(ops cukiln::ops)
  set(generated ${CUKILN_PREFIX}/share/cukiln)
  set(worker ${CUKILN_PREFIX}/libexec/cukiln/cukiln-worker)
  # What scripts/release.sh adds to an installation.
  install(DIRECTORY ${CUKILN_PREFIX}/lib ${CUKILN_PREFIX}/share DESTINATION cukiln COMPONENT python OPTIONAL
    FILES_MATCHING PATTERN libhiredis* PATTERN *.LICENSE PATTERN cmake EXCLUDE PATTERN pkgconfig EXCLUDE)
else()
  # nanobind lies among the other build requirements.
  set(CUKILN_CUDA_ROOT ${nanobind_DIR}/../../nvidia/cu13 CACHE PATH "")
  list(APPEND CMAKE_INCLUDE_PATH ${nanobind_DIR}/../../tvm_ffi/include)
  set(CUKILN_REDISTRIBUTABLE ON)
  set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
  add_subdirectory(.. cukiln EXCLUDE_FROM_ALL)
  add_custom_target(tool ALL DEPENDS cukiln_tool cukiln_hosted_tool cukiln_generated)
  set(ops cukiln_ops)
  set(generated ${CMAKE_CURRENT_BINARY_DIR}/cukiln/generated)
  set(worker $<TARGET_FILE:cukiln_worker>)
endif()

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(_native STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_include_directories(_native PRIVATE ..)
target_compile_features(_native PRIVATE cxx_std_20)
target_compile_options(_native PRIVATE -O2 -Wall -Wextra -Wno-missing-field-initializers)
target_link_libraries(_native PRIVATE cukiln::ops)
target_link_options(_native PRIVATE -Wl,--exclude-libs,ALL)
set_target_properties(_native PROPERTIES INSTALL_RPATH "$ORIGIN/lib" CXX_SCAN_FOR_MODULES OFF
  UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

install(TARGETS _native LIBRARY DESTINATION cukiln COMPONENT python)
install(PROGRAMS $<TARGET_FILE:cukiln::tool> DESTINATION cukiln/bin COMPONENT python)
install(PROGRAMS $<TARGET_FILE:cukiln::hosted_tool> DESTINATION cukiln/lib COMPONENT python)
install(PROGRAMS ${worker} DESTINATION cukiln/libexec/cukiln COMPONENT python)
# A wheel cannot hold links, so each library goes in under the name that the loader asks for.
foreach(library cukiln::runtime ${ops})
  install(PROGRAMS $<TARGET_FILE:${library}> DESTINATION cukiln/lib RENAME $<TARGET_SONAME_FILE_NAME:${library}>
    COMPONENT python)
endforeach()

install(DIRECTORY ${generated}/python/ DESTINATION cukiln/_operations COMPONENT python)
install(DIRECTORY ${generated}/reference DESTINATION cukiln/share/cukiln COMPONENT python)
# A family with nothing written by hand is its generated module alone.
file(GLOB families CONFIGURE_DEPENDS RELATIVE ${generated}/python ${generated}/python/*.py)
list(TRANSFORM families REPLACE "\\.py$" "")
foreach(family IN LISTS families)
  if(NOT EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/cukiln/${family}/__init__.py AND NOT EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/cukiln/${family}.py)
    install(FILES ${generated}/python/${family}.py ${generated}/python/${family}.pyi DESTINATION cukiln COMPONENT python)
  endif()
endforeach()
