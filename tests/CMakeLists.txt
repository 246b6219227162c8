if(NOT LANEWAY_BUILD_TESTS)
  return()
endif()

find_package(GTest REQUIRED)

set(sources "")
foreach(folder support engine scheduler api cli)
  file(GLOB found CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(APPEND sources ${found})
endforeach()

add_executable(laneway_tests ${sources})
target_include_directories(laneway_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(laneway_tests PRIVATE laneway_runtime $<TARGET_NAME_IF_EXISTS:laneway_cli_core> GTest::gtest)
# Optimising test bodies costs more build time than it saves in running them.
target_compile_options(laneway_tests PRIVATE -O0)
set_target_properties(laneway_tests PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  BUILD_RPATH "${LANEWAY_NVIDIA_LIBRARY_FOLDERS}"
  BUILD_RPATH_USE_ORIGIN ON)

add_test(NAME laneway_tests COMMAND laneway_tests)

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/stress/CMakeLists.txt)
  add_subdirectory(stress)
endif()
