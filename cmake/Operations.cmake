# cukiln_add_operations(<name> DIRECTORY <dir> [FAMILIES <family>...])
#
# Builds every description below <dir> into lib<name>.so, with the .cu and .cuh files there embedded. Linking
# <name> gives a program those operations, and the header <<name>/<family>.hpp> of each family. Python modules,
# stubs and reference pages go to <name>/python and <name>/reference in the build folder. FAMILIES defaults to <name>.
function(cukiln_add_operations name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "DIRECTORY" "FAMILIES")
  if(NOT arg_DIRECTORY OR arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "Usage: cukiln_add_operations(<name> DIRECTORY <dir> [FAMILIES <family>...])")
  endif()
  if(NOT arg_FAMILIES)
    set(arg_FAMILIES ${name})
  endif()
  get_filename_component(directory "${arg_DIRECTORY}" ABSOLUTE)
  set(library ${name}_library)
  add_library(${library} SHARED)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME ${name} CXX_VISIBILITY_PRESET hidden
    CUKILN_FAMILIES "${arg_FAMILIES}")
  target_compile_features(${library} PRIVATE cxx_std_20)
  target_link_libraries(${library} PUBLIC cukiln::ops)
  _cukiln_add_descriptions(${library} "${directory}")

  set(generated "${CMAKE_CURRENT_BINARY_DIR}/${name}")
  _cukiln_generate(${name}_generated "${generated}" ${name} "${arg_FAMILIES}" DEPENDS ${library}
    ARGUMENTS --library $<TARGET_FILE:${library}>)
  add_library(${name} INTERFACE)
  target_link_libraries(${name} INTERFACE ${library})
  # Operations are found by name, so a program uses no symbol of their library.
  target_link_options(${name} INTERFACE LINKER:--no-as-needed)
  target_include_directories(${name} INTERFACE "${generated}/include")
  add_dependencies(${name} ${name}_generated)
endfunction()

# cukiln_add_operation_tests(<program> OPERATIONS <name>)
#
# A GoogleTest program with the tests that every shipped operation passes. Find GTest first.
function(cukiln_add_operation_tests program)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "OPERATIONS" "")
  # In the source tree, or installed.
  file(GLOB sources "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../testing/common_tests/*.cpp"
                    "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../../../share/cukiln/common_tests/*.cpp")
  add_executable(${program} ${sources})
  target_compile_features(${program} PRIVATE cxx_std_20)
  get_target_property(families ${arg_OPERATIONS}_library CUKILN_FAMILIES)
  list(JOIN families " " families)
  target_compile_definitions(${program} PRIVATE CUKILN_TESTED_FAMILIES="${families}")
  target_link_libraries(${program} PRIVATE ${arg_OPERATIONS} cukiln::testing GTest::gtest_main)
endfunction()

function(_cukiln_add_descriptions library directory)
  file(GLOB_RECURSE descriptions CONFIGURE_DEPENDS "${directory}/*.cpp")
  file(GLOB_RECURSE kernels CONFIGURE_DEPENDS "${directory}/*.cu" "${directory}/*.cuh")
  target_sources(${library} PRIVATE ${descriptions})
  target_include_directories(${library} PRIVATE "${directory}")
  # Descriptions find their kernels by their own paths, of which the build folder's need not be shipped.
  target_compile_options(${library} PRIVATE "-fmacro-prefix-map=${directory}/=")
  cukiln_embed_files(${library} FUNCTION cukiln::kit::embedded_sources BASE "${directory}" FILES ${kernels} ${ARGN})
endfunction()

# The tool rewrites only what changes, so an edit to a kernel recompiles none of its callers.
function(_cukiln_generate target output folder families)
  cmake_parse_arguments(PARSE_ARGV 4 arg "" "" "DEPENDS;ARGUMENTS")
  list(TRANSFORM families REPLACE ".+" "${output}/include/${folder}/\\0.hpp" OUTPUT_VARIABLE headers)
  add_custom_command(OUTPUT "${output}/generated.stamp" BYPRODUCTS ${headers}
    COMMAND cukiln::tool generate ${families} -o "${output}" --include-folder ${folder} ${arg_ARGUMENTS}
    COMMAND ${CMAKE_COMMAND} -E touch "${output}/generated.stamp"
    DEPENDS cukiln::tool ${arg_DEPENDS}
    COMMENT "Generating the functions of ${folder}"
    VERBATIM)
  add_custom_target(${target} ALL DEPENDS "${output}/generated.stamp")
endfunction()
