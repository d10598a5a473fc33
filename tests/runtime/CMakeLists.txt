# The first reaches hidden names. The second has the public API, the shipped operations and the fake driver.
cukiln_add_tests(runtime_tests SOURCES *_test.cpp compiler/*_test.cpp lookup/*_test.cpp source/*_test.cpp
                 LIBRARIES cukiln_runtime_internal)
cukiln_add_tests(deploy_tests SOURCES deploy/*_test.cpp LIBRARIES cukiln::ops fake_cuda)

target_compile_definitions(runtime_tests PRIVATE CUKILN_DEPS_DIR="${PROJECT_SOURCE_DIR}/.deps")
target_compile_definitions(deploy_tests PRIVATE CUKILN_MANIFEST_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/deploy/fixtures")
add_dependencies(runtime_tests cukiln_tool)

# It needs NVRTC by name, and so finds whichever one the test puts on the library path.
add_library(nvrtc_by_name SHARED compiler/unhookable_nvrtc.c)
add_library(unhookable_nvrtc MODULE compiler/unhookable_nvrtc.c)
file(STRINGS ${CUKILN_CUDA_INCLUDE}/cuda.h cuda_major REGEX "^#define CUDA_VERSION ")
string(REGEX REPLACE ".* ([0-9][0-9])[0-9]+" "\\1" cuda_major "${cuda_major}")
set_target_properties(nvrtc_by_name PROPERTIES OUTPUT_NAME nvrtc SOVERSION ${cuda_major}
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set_target_properties(unhookable_nvrtc PROPERTIES SKIP_BUILD_RPATH ON LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(unhookable_nvrtc PRIVATE -Wl,--no-as-needed nvrtc_by_name)
target_compile_definitions(runtime_tests PRIVATE CUKILN_UNHOOKABLE_NVRTC="$<TARGET_FILE:unhookable_nvrtc>")
add_dependencies(runtime_tests unhookable_nvrtc)

add_subdirectory(debugging)
add_subdirectory(driver)
add_subdirectory(timing)
