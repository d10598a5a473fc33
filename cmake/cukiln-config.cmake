include(${CMAKE_CURRENT_LIST_DIR}/cukiln-targets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/EmbedFiles.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/Deploy.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/Operations.cmake)
