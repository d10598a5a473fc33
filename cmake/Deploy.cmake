# For engines that serve with no source, headers or compiler on the host. Both run the cukiln::tool target.

# cukiln_add_bundle(<target> MANIFEST <file> {OUTPUT <file> | BESIDE <program>} [ARCHS <sm>...])
#
# A target, built by default, that precompiles a manifest into a bundle. Only the cache's keys know every input,
# so it runs on each build; it compiles only what changed, and touches OUTPUT only when its bytes change.
# BESIDE writes <program>.bundle into the folder of that executable target.
function(cukiln_add_bundle target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "MANIFEST;OUTPUT;BESIDE" "ARCHS")
  if(arg_BESIDE AND NOT arg_OUTPUT)
    get_target_property(folder ${arg_BESIDE} RUNTIME_OUTPUT_DIRECTORY)
    if(NOT folder)
      get_target_property(folder ${arg_BESIDE} BINARY_DIR)
    endif()
    set(arg_OUTPUT "${folder}/${arg_BESIDE}.bundle")
  endif()
  if(NOT arg_MANIFEST OR NOT arg_OUTPUT OR arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "Usage: cukiln_add_bundle(<target> MANIFEST <file> {OUTPUT <file> | BESIDE <program>} [ARCHS <sm>...])")
  endif()
  get_filename_component(manifest "${arg_MANIFEST}" ABSOLUTE)
  get_filename_component(output "${arg_OUTPUT}" ABSOLUTE BASE_DIR "${CMAKE_CURRENT_BINARY_DIR}")
  set(staged "${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/${target}.bundle")
  list(TRANSFORM arg_ARCHS PREPEND "--arch=")
  add_custom_target(${target} ALL
    COMMAND cukiln::tool precompile "${manifest}" --bundle "${staged}" ${arg_ARCHS}
    COMMAND ${CMAKE_COMMAND} -E copy_if_different "${staged}" "${output}"
    BYPRODUCTS "${output}" "${staged}"
    COMMENT "Precompiling ${arg_MANIFEST}"
    VERBATIM)
endfunction()

# cukiln_embed_template(<target> FUNCTION <ns::name> SOURCE <file>
#                       [INCLUDE_DIRS <dir>...] [DEFINES <NAME=VALUE>...] [OPTIONS <flag>...]
#                       [KERNELS <instantiation>...] [LINK <file>...] [COMPILER nvcc] [ARCHS <sm>...])
#
# Adds to <target> a function `const cukiln::Template& ns::name()`. It holds the source and only the headers that
# it reads, and has the keys of a manifest entry with the same source, folders, defines and options.
function(cukiln_embed_template target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "FUNCTION;SOURCE;COMPILER" "INCLUDE_DIRS;DEFINES;OPTIONS;KERNELS;LINK;ARCHS")
  if(NOT arg_FUNCTION OR NOT arg_SOURCE OR arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "Usage: cukiln_embed_template(<target> FUNCTION <name> SOURCE <file> [INCLUDE_DIRS ...] [DEFINES ...] [OPTIONS ...])")
  endif()
  string(MAKE_C_IDENTIFIER "${target}_${arg_FUNCTION}" stem)
  set(output "${CMAKE_CURRENT_BINARY_DIR}/${stem}.cpp")
  list(TRANSFORM arg_INCLUDE_DIRS PREPEND "-I")
  list(TRANSFORM arg_DEFINES PREPEND "-D")
  list(TRANSFORM arg_OPTIONS PREPEND "--option=")
  list(TRANSFORM arg_KERNELS PREPEND "--with=")
  list(TRANSFORM arg_LINK PREPEND "--link=")
  list(TRANSFORM arg_COMPILER PREPEND "--compiler=")
  list(TRANSFORM arg_ARCHS PREPEND "--arch=")
  add_custom_command(OUTPUT "${output}"
    COMMAND cukiln::tool embed "${arg_SOURCE}" --function ${arg_FUNCTION} -o "${output}" --depfile "${output}.d"
            ${arg_INCLUDE_DIRS} ${arg_DEFINES} ${arg_OPTIONS} ${arg_KERNELS} ${arg_LINK} ${arg_COMPILER} ${arg_ARCHS}
    DEPENDS "${arg_SOURCE}" cukiln::tool
    DEPFILE "${output}.d"
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    COMMENT "Embedding ${arg_SOURCE}"
    VERBATIM)
  set_source_files_properties("${output}" PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_sources(${target} PRIVATE "${output}")
endfunction()
