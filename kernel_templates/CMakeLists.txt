# The shipped operations live in the kit's own library. With the vocabulary among their sources, a change to it
# makes their bundled kernels stale.
file(GLOB vocabulary CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/include/cukiln/device/*)
_cukiln_add_descriptions(cukiln_ops ${CMAKE_CURRENT_SOURCE_DIR} MORE_BASE ${PROJECT_SOURCE_DIR}/include MORE_FILES ${vocabulary})

file(GLOB families CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *)
# The two delta rules share one folder.
list(REMOVE_ITEM families common delta CMakeLists.txt)
list(APPEND families gdn kda)
_cukiln_generate(cukiln_generated ${PROJECT_BINARY_DIR}/generated cukiln/ops "${families}" DEPENDS cukiln_ops
  ARGUMENTS --namespace cukiln)

# The tool that generates the headers links the library too, so only this target can wait for them.
add_library(cukiln_functions INTERFACE)
add_library(cukiln::ops ALIAS cukiln_functions)
target_link_libraries(cukiln_functions INTERFACE cukiln_ops)
target_include_directories(cukiln_functions INTERFACE ${PROJECT_BINARY_DIR}/generated/include)
add_dependencies(cukiln_functions cukiln_generated)
