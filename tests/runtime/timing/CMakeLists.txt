cukiln_add_tests(timing_tests SOURCES parts/*_test.cpp LIBRARIES cukiln_runtime_internal)
cukiln_add_tests(timer_tests SOURCES *_test.cpp LIBRARIES cukiln::testing ${CMAKE_DL_LIBS})
