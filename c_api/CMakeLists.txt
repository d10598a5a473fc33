# The C interface reaches operations by name, so it lives in their library.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
target_sources(cukiln_ops PRIVATE ${sources})

configure_file(cukiln.pc.in cukiln.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/cukiln.pc DESTINATION lib/pkgconfig)
