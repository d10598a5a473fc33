# Settings shared by every target of this project. Directory scope keeps them out of a parent project.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# An edit to a kernel then relinks only the library that embeds it.
set(CMAKE_LINK_DEPENDS_NO_SHARED ON)

# Parsing each heavy header once for many files makes a full build three times as fast. For quick rebuilds while
# editing, pass -DCMAKE_UNITY_BUILD=OFF.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 16)
endif()

# The build tree has the shape of an installed one, so both can be moved and both find the worker.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_INSTALL_RPATH "$ORIGIN;$ORIGIN/../lib")

# CPU references name each rounding, so the compiler must not fuse them.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off
                    -ffunction-sections -fdata-sections)
add_link_options(-Wl,--as-needed,--gc-sections)
if(CUKILN_WARNINGS_AS_ERRORS)
  add_compile_options(-Werror)
endif()
if(CUKILN_SANITIZE)
  # The vptr check needs the type information of classes that the libraries hide.
  add_compile_options(-fsanitize=${CUKILN_SANITIZE} -fno-sanitize=vptr -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -g1)
  add_link_options(-fsanitize=${CUKILN_SANITIZE})
endif()

# Gives a shared library its version and exports nothing but cuKiln's own names.
function(cukiln_shared_library target)
  set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
  set_target_properties(${target} PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${exports})
  target_link_options(${target} PRIVATE -Wl,--exclude-libs,ALL -Wl,--version-script=${exports})
  target_link_libraries(${target} PUBLIC cukiln_headers)
endfunction()
