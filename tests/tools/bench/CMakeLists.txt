cukiln_add_tests(bench_tests SOURCES *_test.cpp LIBRARIES cukiln_bench)
target_compile_definitions(bench_tests PRIVATE CUKILN_SUITE_DIR="${PROJECT_SOURCE_DIR}/benchmarks/suite")
add_dependencies(bench_tests cukiln_tool)
target_sources(bench_tests PRIVATE ${PROJECT_SOURCE_DIR}/tests/support/no_kernels.cpp)
