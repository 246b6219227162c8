file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(REMOVE_ITEM sources ${CMAKE_CURRENT_SOURCE_DIR}/main.cpp)

# The runtime is linked statically, so that the command needs no other file.
add_library(laneway_cli_core STATIC ${sources})
target_include_directories(laneway_cli_core PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(laneway_cli_core PUBLIC laneway_runtime)

add_executable(laneway_cli main.cpp)
target_link_libraries(laneway_cli PRIVATE laneway_cli_core)
set_target_properties(laneway_cli PROPERTIES
  OUTPUT_NAME laneway
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  BUILD_RPATH "${LANEWAY_NVIDIA_LIBRARY_FOLDERS}"
  BUILD_RPATH_USE_ORIGIN ON)

# CLI11 is slow to optimise, and runs once.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)

install(TARGETS laneway_cli)
