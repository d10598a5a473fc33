# One program for each family, and one that holds every operation to the rules they all share.
file(GLOB folders CONFIGURE_DEPENDS LIST_DIRECTORIES true RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *)
foreach(folder IN LISTS folders)
  if(IS_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/${folder})
    cukiln_add_tests(${folder}_tests SOURCES ${folder}/*.cpp LIBRARIES cukiln_testing)
    target_include_directories(${folder}_tests PRIVATE ${PROJECT_SOURCE_DIR}/kernel_templates)
  endif()
endforeach()

file(GLOB vocabulary CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernel_templates/device/*.cuh)
cukiln_embed_files(quant_tests FUNCTION cukiln::test::device_vocabulary BASE ${PROJECT_SOURCE_DIR}/kernel_templates
                   FILES ${vocabulary})
target_sources(quant_tests PRIVATE ${PROJECT_SOURCE_DIR}/kernel_templates/quant/reference.cpp)
