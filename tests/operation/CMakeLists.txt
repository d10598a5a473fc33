cukiln_add_tests(operation_tests SOURCES *.cpp ${PROJECT_SOURCE_DIR}/tests/support/no_kernels.cpp LIBRARIES cukiln::testing)
cukiln_add_tests(common_tests SOURCES ${PROJECT_SOURCE_DIR}/testing/common_tests/*.cpp LIBRARIES cukiln::testing)
target_compile_definitions(operation_tests PRIVATE CUKILN_RELEASE1="${PROJECT_SOURCE_DIR}/tests/fixtures/release1")
