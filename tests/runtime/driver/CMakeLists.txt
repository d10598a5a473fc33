# A program linked to the fake finds it already loaded when the runtime opens libcuda.so.1.
add_library(fake_cuda SHARED fake/fake_cuda.cpp)
set_target_properties(fake_cuda PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 CXX_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin/fake-driver)
target_link_libraries(fake_cuda PUBLIC cukiln_cuda_headers)

cukiln_add_tests(driver_tests SOURCES fake/*_test.cpp LIBRARIES cukiln::ops fake_cuda)
cukiln_add_tests(launch_tests SOURCES *_test.cpp LIBRARIES cukiln::testing cukiln_cuda_headers ${CMAKE_DL_LIBS})
