# The benchmark harness is a target of its own so that unit tests can reach it. Back ends register themselves,
# so it cannot be an archive.
file(GLOB_RECURSE bench_sources CONFIGURE_DEPENDS bench/*.cpp)
list(APPEND bench_sources ${CMAKE_CURRENT_SOURCE_DIR}/cli/output.cpp)
add_library(cukiln_bench OBJECT ${bench_sources})
target_link_libraries(cukiln_bench PUBLIC cukiln_testing cukiln_cache)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/tools/worker/[^/]*$")
list(REMOVE_ITEM sources ${bench_sources})
add_executable(cukiln_tool ${sources})
add_executable(cukiln::tool ALIAS cukiln_tool)
set_target_properties(cukiln_tool PROPERTIES OUTPUT_NAME cukiln EXPORT_NAME tool)
target_link_libraries(cukiln_tool PRIVATE cukiln_runtime cukiln_cache cukiln_ops cukiln_bench)
