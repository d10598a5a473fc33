file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(cukiln_ops SHARED ${sources})
cukiln_shared_library(cukiln_ops)
target_include_directories(cukiln_ops PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(cukiln_ops PUBLIC cukiln_runtime PRIVATE ${CMAKE_DL_LIBS})
target_compile_options(cukiln_ops PRIVATE -fno-semantic-interposition)
# Calls within the library skip the PLT, which shows on the launch path.
target_link_options(cukiln_ops PRIVATE -Wl,-Bsymbolic-functions)
