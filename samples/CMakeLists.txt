# A folder with a main.cpp or main.c is a program, <folder>_sample. One with its own CMakeLists.txt is an outside
# project, which tests/package builds against an installed cuKiln.
file(GLOB mains CONFIGURE_DEPENDS */main.cpp */main.c)
foreach(main IN LISTS mains)
  get_filename_component(folder ${main} DIRECTORY)
  get_filename_component(name ${folder} NAME)
  if(NOT EXISTS ${folder}/CMakeLists.txt)
    add_executable(${name}_sample ${main})
    target_link_libraries(${name}_sample PRIVATE cukiln::testing)
  endif()
endforeach()

# Outside projects that are built here too, since the GPU tests run them.
add_subdirectory(frozen_serving)
add_subdirectory(moe_layer)
add_subdirectory(kernel_kit)
add_subdirectory(own_operation)

add_test(NAME DeviceKernels COMMAND device_kernels_sample ${CMAKE_CURRENT_SOURCE_DIR}/device_kernels)
