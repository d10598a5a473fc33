if(NOT CUKILN_FLEET)
  message(FATAL_ERROR "The tests need the fleet tier; set CUKILN_BUILD_TESTS=OFF too.")
endif()
find_package(GTest REQUIRED)
include(GoogleTest)

# cukiln_add_tests(<target> SOURCES <glob>... LIBRARIES <target>...)
#
# Suites whose names end in "Gpu" get the label "gpu"; they report themselves as skipped without one.
function(cukiln_add_tests target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  file(GLOB sources CONFIGURE_DEPENDS ${arg_SOURCES})
  add_executable(${target} ${sources})
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  # Unoptimised, a test file compiles three times as fast.
  target_compile_options(${target} PRIVATE -O0)
  target_link_libraries(${target} PRIVATE ${arg_LIBRARIES} GTest::gmock GTest::gtest_main)
  gtest_discover_tests(${target} TEST_FILTER "-*Gpu.*" NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST
                       DISCOVERY_TIMEOUT 120 PROPERTIES TIMEOUT 900)
  gtest_discover_tests(${target} TEST_FILTER "*Gpu.*" NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST
                       DISCOVERY_TIMEOUT 120 PROPERTIES TIMEOUT 900 LABELS gpu)
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite IN LISTS suites)
  get_filename_component(folder ${suite} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
