# Builds with Laneway's tests, or by itself against an installed Laneway:
#   cmake -S examples -B examples-build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build examples-build
cmake_minimum_required(VERSION 3.24)

if(NOT TARGET laneway::laneway)
  project(laneway_examples LANGUAGES C CXX)
  find_package(laneway 0.1 REQUIRED)
elseif(NOT LANEWAY_BUILD_TESTS)
  return()
elseif(NOT WIN32)
  add_subdirectory(demo)
endif()

find_package(Threads REQUIRED)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

add_executable(plain_c plain_c.c)
target_link_libraries(plain_c PRIVATE laneway::laneway)

add_executable(many_threads many_threads.cpp)
target_link_libraries(many_threads PRIVATE laneway::laneway Threads::Threads)

# The last example calls the CUDA runtime but has no kernels, so NVIDIA's wheels serve as well as a toolkit with nvcc.
set(cuda_roots ${CUDAToolkit_ROOT} $ENV{CUDA_HOME} $ENV{CUDA_PATH} ${LANEWAY_NVIDIA_LIBRARY_FOLDERS} /usr/local/cuda)
find_path(CUDART_INCLUDE cuda_runtime.h HINTS ${cuda_roots} PATH_SUFFIXES include ../include)
find_path(CUDART_CRT_INCLUDE crt/host_config.h HINTS ${CUDART_INCLUDE} ${cuda_roots} PATH_SUFFIXES include ../include)
find_library(CUDART_LIBRARY NAMES cudart_static cudart libcudart.so.13 libcudart.so.12 NAMES_PER_DIR
             HINTS ${CUDART_INCLUDE}/.. PATH_SUFFIXES lib64 lib)

if(CUDART_INCLUDE AND CUDART_CRT_INCLUDE AND CUDART_LIBRARY)
  add_executable(stream_per_run stream_per_run.cpp)
  target_include_directories(stream_per_run SYSTEM PRIVATE ${CUDART_INCLUDE} ${CUDART_CRT_INCLUDE})
  target_link_libraries(stream_per_run PRIVATE laneway::laneway ${CUDART_LIBRARY} Threads::Threads ${CMAKE_DL_LIBS}
                        $<$<PLATFORM_ID:Linux>:rt>)
else()
  message(STATUS "Leaving out the example stream_per_run: the CUDA runtime was not found (set CUDAToolkit_ROOT)")
endif()
