cukiln_add_tests(cukiln_cache_tests SOURCES *_test.cpp remote/*_test.cpp LIBRARIES cukiln_cache)
target_compile_definitions(cukiln_cache_tests PRIVATE CUKILN_CACHE_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")

add_executable(cukiln_cache_torture torture/main.cpp)
set_target_properties(cukiln_cache_torture PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin)
target_link_libraries(cukiln_cache_torture PRIVATE cukiln_cache)

add_test(NAME Torture.Short COMMAND cukiln_cache_torture --kills 200)
add_test(NAME Torture.FailsWithoutTheChecksum COMMAND cukiln_cache_torture --without checksum)
add_test(NAME Torture.FailsWithoutAtomicPublish COMMAND cukiln_cache_torture --without atomic-publish)
set_tests_properties(Torture.FailsWithoutTheChecksum PROPERTIES PASS_REGULAR_EXPRESSION "FAILED: wrong cubin")
set_tests_properties(Torture.FailsWithoutAtomicPublish PROPERTIES PASS_REGULAR_EXPRESSION "FAILED: damaged entry")
