file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(cukiln_ops SHARED ${sources})
add_library(cukiln::ops ALIAS cukiln_ops)
cukiln_shared_library(cukiln_ops)
target_include_directories(cukiln_ops PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(cukiln_ops PUBLIC cukiln_runtime)
target_compile_options(cukiln_ops PRIVATE -fno-semantic-interposition)
# Calls within the library skip the PLT, which shows on the launch path.
target_link_options(cukiln_ops PRIVATE -Wl,-Bsymbolic-functions)

file(GLOB_RECURSE device_sources CONFIGURE_DEPENDS *.cu *.cuh)
cukiln_embed_files(cukiln_ops FUNCTION cukiln::detail::shipped_files BASE . FILES ${device_sources})
