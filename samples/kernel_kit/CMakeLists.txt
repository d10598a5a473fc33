# A kernel author's own project: it unit-tests, times and tunes its template with an installed cuKiln.
cmake_minimum_required(VERSION 3.22)
project(kernel_kit LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 20)
enable_testing()

if(NOT TARGET cukiln::testing)
  find_package(cukiln 0.1 REQUIRED)
endif()

add_executable(kernel_kit_sample tune_row_sum.cpp)
target_link_libraries(kernel_kit_sample PRIVATE cukiln::testing)

find_package(GTest)
if(GTest_FOUND)
  add_executable(kernel_kit_test_sample row_sum_test.cpp)
  target_link_libraries(kernel_kit_test_sample PRIVATE cukiln::testing GTest::gtest_main)
  add_test(NAME KernelKit COMMAND kernel_kit_test_sample)
endif()
