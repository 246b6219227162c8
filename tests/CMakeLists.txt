if(NOT LANEWAY_BUILD_TESTS)
  return()
endif()

if(CMAKE_CROSSCOMPILING)
  set(LANEWAY_GTEST_SOURCE /usr/src/googletest CACHE PATH "GoogleTest's source, to build it for another system")
  set(INSTALL_GTEST OFF)
  add_subdirectory(${LANEWAY_GTEST_SOURCE} googletest EXCLUDE_FROM_ALL)
  target_compile_options(gtest PRIVATE -O0 -w)
  target_compile_options(gmock PRIVATE -O0 -w)
else()
  find_package(GTest REQUIRED)
endif()

set(sources "")
foreach(folder support engine scheduler ort api cli)
  file(GLOB found CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(APPEND sources ${found})
endforeach()
laneway_keep_this_system(sources)
# It calls the host's compiler.
if(WIN32)
  list(FILTER sources EXCLUDE REGEX "/host_kernel_test.cpp$")
endif()
# These builds run without a GPU, and these files have no test that does.
if(LANEWAY_SANITIZER OR CMAKE_CROSSCOMPILING)
  list(FILTER sources EXCLUDE REGEX "/gpu_[^/]*_test.cpp$")
endif()

add_executable(laneway_tests ${sources})
target_include_directories(laneway_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(laneway_tests PRIVATE laneway_runtime $<TARGET_NAME_IF_EXISTS:laneway_cli_core> GTest::gmock)
# Optimising test bodies costs more build time than it saves in running them.
target_compile_options(laneway_tests PRIVATE -O0)
set_target_properties(laneway_tests PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  BUILD_RPATH "${LANEWAY_NVIDIA_LIBRARY_FOLDERS}"
  BUILD_RPATH_USE_ORIGIN ON)

add_library(fake_ort MODULE ort/fake/fake_ort.cpp)
target_include_directories(fake_ort PRIVATE ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(fake_ort PRIVATE laneway_dependencies)
target_compile_options(fake_ort PRIVATE -O0)
set_target_properties(fake_ort PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_dependencies(laneway_tests fake_ort)

add_test(NAME laneway_tests COMMAND laneway_tests)
add_subdirectory(faults)

# The rest serves tests that run only on Linux.
if(WIN32)
  return()
endif()

add_library(laneway_nvtx_listener MODULE nvtx/listener.cpp)
target_link_libraries(laneway_nvtx_listener PRIVATE laneway_dependencies)
set_target_properties(laneway_nvtx_listener PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_subdirectory(fuzz)
add_subdirectory(load)
add_subdirectory(stress)
