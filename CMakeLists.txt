cmake_minimum_required(VERSION 3.24)
project(laneway VERSION 0.1.0 LANGUAGES C CXX)

option(LANEWAY_BUILD_TESTS "Build the tests and the examples" ${PROJECT_IS_TOP_LEVEL})
option(LANEWAY_WARNINGS_AS_ERRORS "Fail the build on a warning" OFF)
set(LANEWAY_SANITIZER "" CACHE STRING "What to pass to -fsanitize=, such as address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)

enable_testing()
add_subdirectory(src)
add_subdirectory(library)
add_subdirectory(cli)
add_subdirectory(tests)
add_subdirectory(examples)
