# An engine's own operation, with all that a shipped one has. docs/operations.md walks through it.
cmake_minimum_required(VERSION 3.22)
project(own_operation LANGUAGES C CXX)
enable_testing()

if(NOT TARGET cukiln::ops)
  find_package(cukiln 0.1 REQUIRED)
endif()
cukiln_add_operations(engine DIRECTORY operations)

add_executable(own_operation_sample main.cpp)
target_link_libraries(own_operation_sample PRIVATE engine)
add_executable(own_operation_from_c_sample from_c.c)
target_link_libraries(own_operation_from_c_sample PRIVATE engine)

find_package(GTest)
if(GTest_FOUND)
  cukiln_add_operation_tests(own_operation_test_sample OPERATIONS engine)
  add_test(NAME OwnOperation COMMAND own_operation_test_sample)
endif()
