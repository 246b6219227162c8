# All that the library needs to build is headers: NVIDIA's libraries and ONNX Runtime are loaded by name at run time.
include(${CMAKE_CURRENT_LIST_DIR}/SystemPackages.cmake)
find_package(Threads REQUIRED)

add_library(laneway_dependencies INTERFACE)
target_link_libraries(laneway_dependencies INTERFACE Threads::Threads ${CMAKE_DL_LIBS})

# A cross compiler must find its own C library first, not the one that shares a folder with these headers.
function(laneway_use_headers folder)
  if(CMAKE_CROSSCOMPILING)
    target_compile_options(laneway_dependencies INTERFACE "SHELL:-idirafter \"${folder}\"")
  else()
    target_include_directories(laneway_dependencies SYSTEM INTERFACE ${folder})
  endif()
endfunction()

# .carry/include holds the headers on a machine that has no network to install them from.
foreach(header fmt/core.h protozero/pbf_reader.hpp xxhash.h CLI/CLI.hpp nlohmann/json.hpp)
  string(MAKE_C_IDENTIFIER "LANEWAY_INCLUDE_${header}" folder)
  find_path(${folder} ${header} PATHS ${PROJECT_SOURCE_DIR}/.carry/include)
  if(NOT ${folder})
    laneway_fail_without(${header})
  endif()
  laneway_use_headers(${${folder}})
endforeach()

find_program(LANEWAY_PYTHON NAMES ${Python_EXECUTABLE} python3)

# ONNX Runtime's headers are those that scripts/setup.sh has fetched, or an installation's, or else are fetched now.
# This one came with 1.23.
find_path(LANEWAY_ORT_INCLUDE onnxruntime_ep_c_api.h
          HINTS ENV LANEWAY_ORT_INCLUDE ${PROJECT_SOURCE_DIR}/.cache/ort/include ${PROJECT_SOURCE_DIR}/.carry/include
          PATH_SUFFIXES onnxruntime onnxruntime/core/session)
if(NOT LANEWAY_ORT_INCLUDE)
  execute_process(COMMAND ${LANEWAY_PYTHON} ${PROJECT_SOURCE_DIR}/scripts/fetch_ort_headers.py
                          ${PROJECT_BINARY_DIR}/ort-include RESULT_VARIABLE failure ERROR_VARIABLE cause)
  if(failure)
    message(FATAL_ERROR "The headers of ONNX Runtime 1.23 or later were not found. Set LANEWAY_ORT_INCLUDE to their "
                        "folder; or use `make` or `pip`, which fetch them from conda-forge. Fetching failed:\n${cause}")
  endif()
  set(LANEWAY_ORT_INCLUDE ${PROJECT_BINARY_DIR}/ort-include CACHE PATH "" FORCE)
endif()
laneway_use_headers(${LANEWAY_ORT_INCLUDE})

# The toolkit is a system installation, or NVIDIA's wheels in the project's or the active Python environment.
set(package_folders "")
if(LANEWAY_PYTHON)
  execute_process(COMMAND ${LANEWAY_PYTHON} -c "import sys; print(*filter(None, sys.path), sep=';')"
                  OUTPUT_VARIABLE package_folders OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
if(NOT LANEWAY_CUDA)
  list(PREPEND package_folders ${PROJECT_SOURCE_DIR}/.venv/lib/python*/site-packages)
endif()
set(wheel_folders "")
foreach(folder ${package_folders})
  file(GLOB found ${folder}/nvidia/*)
  list(APPEND wheel_folders ${found})
endforeach()

# CUDA 13's wheels share one folder; those of 12, and cuDNN's, have one each.
set(preferred_folders "")
if(LANEWAY_CUDA)
  set(preferred_folders ${wheel_folders})
  if(LANEWAY_CUDA EQUAL 12)
    list(FILTER preferred_folders EXCLUDE REGEX "/cu13$")
  else()
    list(FILTER preferred_folders INCLUDE REGEX "/(cu13|cudnn)$")
  endif()
endif()

set(LANEWAY_NVIDIA_LIBRARY_FOLDERS "")
foreach(header cuda.h nvrtc.h cublasLt.h cudnn.h crt/host_defines.h nv/target nvtx3/nvToolsExt.h)
  string(MAKE_C_IDENTIFIER "LANEWAY_INCLUDE_${header}" folder)
  find_path(${folder} ${header} HINTS ${CUDAToolkit_ROOT} ${preferred_folders} PATH_SUFFIXES include NO_DEFAULT_PATH)
  find_path(${folder} ${header} HINTS ENV CUDA_HOME ENV CUDA_PATH
            PATHS /usr/local/cuda ${wheel_folders} PATH_SUFFIXES include)
  if(NOT ${folder})
    message(FATAL_ERROR "${header} was not found. `make` and `pip` install NVIDIA's wheels where there is no CUDA "
                        "toolkit; or set CUDAToolkit_ROOT.")
  endif()
  laneway_use_headers(${${folder}})
  cmake_path(GET ${folder} PARENT_PATH root)
  list(APPEND LANEWAY_NVIDIA_LIBRARY_FOLDERS ${root}/lib64 ${root}/lib)
endforeach()
list(REMOVE_DUPLICATES LANEWAY_NVIDIA_LIBRARY_FOLDERS)

file(STRINGS ${LANEWAY_INCLUDE_cuda_h}/cuda.h version REGEX "^#define CUDA_VERSION ")
string(REGEX REPLACE "^[^0-9]*([0-9][0-9]).*" "\\1" LANEWAY_CUDA_MAJOR "${version}")
if(LANEWAY_CUDA_MAJOR LESS 12 OR (LANEWAY_CUDA AND NOT LANEWAY_CUDA EQUAL LANEWAY_CUDA_MAJOR))
  message(FATAL_ERROR "${LANEWAY_INCLUDE_cuda_h}/cuda.h is CUDA ${LANEWAY_CUDA_MAJOR}'s. Laneway needs 12 or 13, and the "
                      "one that LANEWAY_CUDA names, if it is set; set CUDAToolkit_ROOT.")
endif()
