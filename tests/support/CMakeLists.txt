cukiln_add_tests(support_tests SOURCES *_test.cpp LIBRARIES cukiln_support)
