# Each source file here is a program of the same name, which prints its figures beside their targets.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE cukiln::testing cukiln_cache cukiln_cuda_headers)
endforeach()
