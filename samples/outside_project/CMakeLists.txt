# An engine's own project. It uses an installed cuKiln, or builds one from -DCUKILN_GIT_URL=<repository>.
cmake_minimum_required(VERSION 3.22)
project(engine LANGUAGES CXX)

if(CUKILN_GIT_URL)
  include(FetchContent)
  set(CUKILN_GIT_TAG main CACHE STRING "The cuKiln commit, tag or branch")
  FetchContent_Declare(cukiln GIT_REPOSITORY ${CUKILN_GIT_URL} GIT_TAG ${CUKILN_GIT_TAG})
  FetchContent_MakeAvailable(cukiln)
else()
  find_package(cukiln 0.1 REQUIRED)
endif()

add_executable(engine main.cpp)
target_link_libraries(engine PRIVATE cukiln::runtime cukiln::ops)
