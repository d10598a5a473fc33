file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(cukiln_testing STATIC ${sources})
target_link_libraries(cukiln_testing PUBLIC cukiln_ops)

add_library(cukiln_testing_with_functions INTERFACE)
add_library(cukiln::testing ALIAS cukiln_testing_with_functions)
target_link_libraries(cukiln_testing_with_functions INTERFACE cukiln_testing cukiln::ops)
