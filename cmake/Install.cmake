# The folder names are fixed, because the library finds its worker, and the tool its libraries, by relative path.
include(CMakePackageConfigHelpers)

foreach(name headers runtime ops testing)
  set_target_properties(cukiln_${name} PROPERTIES EXPORT_NAME ${name})
endforeach()
install(TARGETS cukiln_headers cukiln_runtime cukiln_ops cukiln_testing cukiln_tool cukiln_hosted_tool EXPORT cukiln
  RUNTIME DESTINATION bin LIBRARY DESTINATION lib ARCHIVE DESTINATION lib)
install(TARGETS cukiln_worker RUNTIME DESTINATION libexec/cukiln)
install(DIRECTORY include/ ${PROJECT_BINARY_DIR}/include/ ${PROJECT_BINARY_DIR}/generated/include/ DESTINATION include)
install(DIRECTORY ${PROJECT_BINARY_DIR}/generated/python ${PROJECT_BINARY_DIR}/generated/reference testing/common_tests
  DESTINATION share/cukiln)
install(FILES docs/manifest.schema.json THIRD_PARTY_NOTICES.md DESTINATION share/cukiln)

install(EXPORT cukiln NAMESPACE cukiln:: FILE cukiln-targets.cmake DESTINATION lib/cmake/cukiln)
# Every release keeps the programs of earlier ones working.
write_basic_package_version_file(cukiln-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/cukiln-config.cmake cmake/Deploy.cmake cmake/EmbedFiles.cmake cmake/Operations.cmake
  ${PROJECT_BINARY_DIR}/cukiln-config-version.cmake
  DESTINATION lib/cmake/cukiln)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME cukiln-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_STRIP_FILES ON)
  include(CPack)
endif()
