# The first reaches hidden names. The second has the public API, the shipped operations and the fake driver.
cukiln_add_tests(runtime_tests SOURCES *_test.cpp compiler/*_test.cpp source/*_test.cpp
                 LIBRARIES cukiln_runtime_internal)
cukiln_add_tests(deploy_tests SOURCES deploy/*_test.cpp LIBRARIES cukiln_ops fake_cuda)

target_compile_definitions(runtime_tests PRIVATE CUKILN_DEPS_DIR="${PROJECT_SOURCE_DIR}/.deps")
target_compile_definitions(deploy_tests PRIVATE CUKILN_MANIFEST_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/deploy/fixtures")
add_dependencies(runtime_tests cukiln_tool)
