cukiln_add_tests(property_tests SOURCES property_test.cpp targets.cpp LIBRARIES cukiln_runtime_internal)
target_compile_definitions(property_tests PRIVATE CUKILN_TESTS_DIR="${PROJECT_SOURCE_DIR}/tests")

# The libFuzzer programs need Clang; scripts/fuzz.sh builds and runs them.
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang" OR CUKILN_SANITIZE)
  return()
endif()

# Only the readers are built again, with coverage.
set(readers cache/bundle.cpp cache/digest.cpp cache/entry.cpp cache/files.cpp cache/fork_guard.cpp cache/output_file.cpp
            runtime/compiler/elf.cpp runtime/source/include_scanner.cpp runtime/target.cpp)
list(TRANSFORM readers PREPEND ${PROJECT_SOURCE_DIR}/)
add_library(fuzzed_readers STATIC EXCLUDE_FROM_ALL targets.cpp ${readers})
target_include_directories(fuzzed_readers PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_options(fuzzed_readers PUBLIC -g -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
target_link_options(fuzzed_readers PUBLIC -fsanitize=fuzzer,address,undefined)
target_link_libraries(fuzzed_readers PUBLIC cukiln_headers cukiln_llvm cukiln_xxhash)

add_custom_target(fuzzers)
foreach(reader entry bundle includes cubin)
  add_executable(fuzz_${reader} EXCLUDE_FROM_ALL libfuzzer_entry.cpp)
  set_target_properties(fuzz_${reader} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin)
  target_compile_definitions(fuzz_${reader} PRIVATE CUKILN_FUZZ_TARGET=${reader})
  target_link_libraries(fuzz_${reader} PRIVATE fuzzed_readers)
  add_dependencies(fuzzers fuzz_${reader})
endforeach()
