# What someone who installs or embeds cuKiln relies on. Exit status 77 reports a skip.
function(cukiln_add_package_test name)
  add_test(NAME Package.${name}
    COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/package_test.sh ${name} ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
  set_tests_properties(Package.${name} PROPERTIES LABELS package SKIP_RETURN_CODE 77 TIMEOUT 2400
    ENVIRONMENT "CXX=${CMAKE_CXX_COMPILER};CUKILN_CUDA_ROOT=${CUKILN_CUDA_INCLUDE}/..;CUKILN_TEST_DLPACK=${CUKILN_DLPACK_INCLUDE}")
endfunction()

if(NOT CUKILN_SANITIZE)
  cukiln_add_package_test(archive_serves_an_outside_project_after_a_move)
  cukiln_add_package_test(fetch_content_serves_an_outside_project)
  cukiln_add_package_test(libraries_export_and_need_nothing_foreign)
  cukiln_add_package_test(outside_operation_works_like_a_shipped_one)
  cukiln_add_package_test(pkg_config_serves_a_c99_program)
  cukiln_add_package_test(public_headers_compile_as_cxx17)
  cukiln_add_package_test(public_headers_compile_under_nvcc)

  cukiln_add_tests(loading_tests SOURCES loading_test.cpp LIBRARIES ${CMAKE_DL_LIBS})
  target_compile_definitions(loading_tests PRIVATE CUKILN_OPS_LIBRARY="$<TARGET_FILE:cukiln_ops>")
  add_dependencies(loading_tests cukiln::ops)
endif()
