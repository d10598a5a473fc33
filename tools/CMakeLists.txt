# The benchmark harness is a target of its own so that unit tests can reach it. Back ends register themselves,
# so it cannot be an archive.
file(GLOB_RECURSE bench_sources CONFIGURE_DEPENDS bench/*.cpp)
list(APPEND bench_sources ${CMAKE_CURRENT_SOURCE_DIR}/cli/output.cpp)
add_library(cukiln_bench OBJECT ${bench_sources})
target_link_libraries(cukiln_bench PUBLIC cukiln_testing cukiln_cache)
target_include_directories(cukiln_bench SYSTEM PUBLIC ${CUKILN_CLI11_INCLUDE})
target_include_directories(cukiln_bench PRIVATE ${PROJECT_SOURCE_DIR}/kernel_templates)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/tools/(worker/[^/]*|main.cpp|hosted.cpp)$")
list(REMOVE_ITEM sources ${bench_sources})
add_library(cukiln_commands OBJECT ${sources})
target_link_libraries(cukiln_commands PUBLIC cukiln_runtime cukiln_cache cukiln_ops cukiln_bench)

add_executable(cukiln_tool main.cpp)
set_target_properties(cukiln_tool PROPERTIES OUTPUT_NAME cukiln)
# The same commands as a library, which the Python package loads.
add_library(cukiln_hosted_tool MODULE hosted.cpp)
target_link_options(cukiln_hosted_tool PRIVATE -Wl,--exclude-libs,ALL)
add_executable(cukiln::tool ALIAS cukiln_tool)
add_library(cukiln::hosted_tool ALIAS cukiln_hosted_tool)
foreach(name tool hosted_tool)
  set_target_properties(cukiln_${name} PROPERTIES EXPORT_NAME ${name})
  target_link_libraries(cukiln_${name} PRIVATE cukiln_commands cukiln_bench)
endforeach()
