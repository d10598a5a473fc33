file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(cukiln_testing STATIC ${sources})
add_library(cukiln::testing ALIAS cukiln_testing)
target_link_libraries(cukiln_testing PUBLIC cukiln_ops)
