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
# An NVRTC in this process goes on calling the hooks in compiler/file_hooks.cpp.
target_link_options(cukiln_runtime PRIVATE -Wl,-z,nodelete)

target_compile_definitions(cukiln_runtime_objects PRIVATE
  CUKILN_BUILD_CUDA_INCLUDE="$<$<NOT:$<BOOL:${CUKILN_REDISTRIBUTABLE}>>:${CUKILN_CUDA_INCLUDE}>")
file(GLOB_RECURSE standard_headers CONFIGURE_DEPENDS source/builtin/*)
cukiln_embed_files(cukiln_runtime_objects FUNCTION cukiln::source::embedded_standard_headers
  BASE source/builtin FILES ${standard_headers})
file(GLOB vocabulary CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/cukiln/device/*)
cukiln_embed_files(cukiln_runtime_objects FUNCTION cukiln::source::embedded_device_headers
  BASE ${PROJECT_SOURCE_DIR}/include FILES ${vocabulary})
cukiln_embed_files(cukiln_runtime_objects FUNCTION cukiln::timing::embedded_timer_kernels
  BASE timing FILES timer_kernels.cu)

# The worker holds no more than it needs, so that it starts quickly.
add_executable(cukiln_worker ${PROJECT_SOURCE_DIR}/tools/worker/main.cpp 
  compiler/executor.cpp compiler/file_hooks.cpp compiler/job.cpp compiler/nvrtc_library.cpp)
set_target_properties(cukiln_worker PROPERTIES
  OUTPUT_NAME cukiln-worker RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec/cukiln)
target_include_directories(cukiln_worker PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(cukiln_worker PRIVATE cukiln_cuda_headers Threads::Threads ${CMAKE_DL_LIBS})
add_dependencies(cukiln_runtime cukiln_worker)
add_dependencies(cukiln_runtime_internal cukiln_worker)
