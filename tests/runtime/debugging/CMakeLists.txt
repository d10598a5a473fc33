add_executable(debugging_subject subject.cpp)
set_target_properties(debugging_subject PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin)
target_link_libraries(debugging_subject PRIVATE cukiln_runtime)

foreach(tool compute-sanitizer ncu)
  add_test(NAME LineInformationGpu.${tool}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/line_information.sh $<TARGET_FILE:debugging_subject> ${tool})
  set_tests_properties(LineInformationGpu.${tool} PROPERTIES LABELS gpu SKIP_RETURN_CODE 77)
endforeach()
