# Black-box scenarios: each file runs the built `cukiln` as a user would, and is one test here.
find_package(Python3 REQUIRED COMPONENTS Interpreter)
file(GLOB files CONFIGURE_DEPENDS *_scenarios.py)
foreach(file IN LISTS files)
  get_filename_component(module ${file} NAME_WE)
  # A sanitized library cannot be linked into a plain outside project.
  if(CUKILN_SANITIZE AND module MATCHES "^(cmake|embed)_scenarios$")
    continue()
  endif()
  add_test(NAME Tool.${module} COMMAND Python3::Interpreter -B -m unittest -v ${module}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(Tool.${module} PROPERTIES TIMEOUT 900 SKIP_REGULAR_EXPRESSION "OK \\(skipped"
    ENVIRONMENT "CUKILN_TEST_BUILD=${PROJECT_BINARY_DIR};CXX=${CMAKE_CXX_COMPILER};CUKILN_TEST_SANITIZED=${CUKILN_SANITIZE}")
endforeach()

add_subdirectory(bench)
