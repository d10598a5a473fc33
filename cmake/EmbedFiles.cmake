# cukiln_embed_files(<target> FUNCTION <ns::name> BASE <dir> FILES <file>... [MORE_BASE <dir> MORE_FILES <file>...])
#
# Adds to <target> a function `const cukiln::SourceFiles& ns::name()` that holds the files' contents,
# named by their paths below BASE.
function(cukiln_embed_files target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "FUNCTION;BASE;MORE_BASE" "FILES;MORE_FILES")
  string(MAKE_C_IDENTIFIER "${target}_${arg_FUNCTION}" stem)
  get_filename_component(base "${arg_BASE}" ABSOLUTE)
  set(blobs "")
  set(rows "")
  set(paths "")
  set(index 0)
  foreach(file IN LISTS arg_FILES arg_MORE_FILES)
    if(file IN_LIST arg_MORE_FILES)
      set(base "${arg_MORE_BASE}")
    endif()
    get_filename_component(path "${file}" ABSOLUTE BASE_DIR "${base}")
    file(RELATIVE_PATH name "${base}" "${path}")
    set(blob "${stem}_${index}")
    string(APPEND blobs
      "__asm__(R\"asm(.pushsection .rodata\n${blob}: .incbin \"${path}\"\n${blob}_end:\n.popsection)asm\");\n"
      "extern \"C\" __attribute__((visibility(\"hidden\"))) const char ${blob}[], ${blob}_end[];\n")
    string(APPEND rows "      {R\"name(${name})name\", std::string(${blob}, ${blob}_end)},\n")
    list(APPEND paths "${path}")
    math(EXPR index "${index} + 1")
  endforeach()

  string(REGEX MATCH "^((.*)::)?([^:]+)$" matched "${arg_FUNCTION}")
  set(body "const cukiln::SourceFiles& ${CMAKE_MATCH_3}() {\n  static const cukiln::SourceFiles files{\n${rows}  };\n  return files;\n}\n")
  if(CMAKE_MATCH_2)
    set(body "namespace ${CMAKE_MATCH_2} {\n${body}}\n")
  endif()
  set(output "${CMAKE_CURRENT_BINARY_DIR}/${stem}.cpp")
  file(GENERATE OUTPUT "${output}" CONTENT "#include <cukiln/template.hpp>\n\n${blobs}\n${body}")
  set_source_files_properties("${output}" TARGET_DIRECTORY ${target} PROPERTIES
    OBJECT_DEPENDS "${paths}" SKIP_UNITY_BUILD_INCLUSION ON)
  target_sources(${target} PRIVATE "${output}")
endfunction()
