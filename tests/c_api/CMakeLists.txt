# On the fake driver, which records launches. samples/from_c runs the same calls on a real GPU.
cukiln_add_tests(c_api_tests SOURCES *_test.cpp LIBRARIES cukiln::ops fake_cuda)
