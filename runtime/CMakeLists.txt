# The objects are a target of their own so that unit tests and the worker can reach hidden names.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(cukiln_runtime_objects OBJECT ${sources})
target_include_directories(cukiln_runtime_objects PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(cukiln_runtime_objects PUBLIC cukiln_cache cukiln_cuda_headers PRIVATE cukiln_spdlog)

add_library(cukiln_runtime_internal STATIC $<TARGET_OBJECTS:cukiln_runtime_objects>)
target_link_libraries(cukiln_runtime_internal PUBLIC cukiln_cache cukiln_cuda_headers)

add_library(cukiln_runtime SHARED $<TARGET_OBJECTS:cukiln_runtime_objects>)
add_library(cukiln::runtime ALIAS cukiln_runtime)
cukiln_shared_library(cukiln_runtime)
target_link_libraries(cukiln_runtime PRIVATE cukiln_cache)
