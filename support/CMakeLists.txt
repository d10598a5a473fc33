file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(cukiln_support STATIC ${sources})
target_include_directories(cukiln_support PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(cukiln_support PUBLIC cukiln_headers cukiln_llvm)
