file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(cukiln_cache STATIC ${sources})
target_include_directories(cukiln_cache PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(cukiln_cache PUBLIC cukiln_headers cukiln_llvm PRIVATE cukiln_xxhash)

# Headers only: the fleet tier opens both libraries when it is first used.
find_path(CUKILN_HIREDIS_INCLUDE hiredis/hiredis.h REQUIRED)
find_path(CUKILN_OPENSSL_INCLUDE openssl/ssl.h REQUIRED)
target_include_directories(cukiln_cache SYSTEM PRIVATE ${CUKILN_HIREDIS_INCLUDE} ${CUKILN_OPENSSL_INCLUDE})
