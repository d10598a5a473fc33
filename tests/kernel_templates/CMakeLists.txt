# One program for each family.
file(GLOB folders CONFIGURE_DEPENDS LIST_DIRECTORIES true RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *)
foreach(folder IN LISTS folders)
  if(IS_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/${folder})
    cukiln_add_tests(${folder}_tests SOURCES ${folder}/*.cpp LIBRARIES cukiln::testing)
    target_include_directories(${folder}_tests PRIVATE ${PROJECT_SOURCE_DIR}/kernel_templates)
  endif()
endforeach()

file(GLOB shared_code CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernel_templates/common/*.cuh)
cukiln_embed_files(quant_tests FUNCTION cukiln::test::device_vocabulary BASE ${PROJECT_SOURCE_DIR}/kernel_templates
                   FILES ${shared_code})
target_sources(quant_tests PRIVATE ${PROJECT_SOURCE_DIR}/kernel_templates/common/quantiser_reference.cpp)
