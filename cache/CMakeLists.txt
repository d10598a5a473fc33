file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(cukiln_cache STATIC ${sources})
target_include_directories(cukiln_cache PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(cukiln_cache PUBLIC cukiln_headers cukiln_llvm PRIVATE cukiln_xxhash)
