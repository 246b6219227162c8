# All that the library needs to build is headers: NVIDIA's libraries and ONNX Runtime are loaded by name at run time.
find_package(Threads REQUIRED)

add_library(laneway_dependencies INTERFACE)
target_link_libraries(laneway_dependencies INTERFACE Threads::Threads ${CMAKE_DL_LIBS})

# .carry/include holds the headers on a machine that has no network to install them from.
foreach(header fmt/core.h protozero/pbf_reader.hpp xxhash.h CLI/CLI.hpp nlohmann/json.hpp)
  string(MAKE_C_IDENTIFIER "LANEWAY_INCLUDE_${header}" folder)
  find_path(${folder} ${header} PATHS ${PROJECT_SOURCE_DIR}/.carry/include)
  if(NOT ${folder})
    message(FATAL_ERROR "${header} was not found. On Debian or Ubuntu:\n"
                        "  apt-get install libfmt-dev libprotozero-dev libxxhash-dev libcli11-dev nlohmann-json3-dev")
  endif()
  target_include_directories(laneway_dependencies SYSTEM INTERFACE ${${folder}})
endforeach()

# The toolkit is a system installation, or NVIDIA's wheels in the project's or the active Python environment.
file(GLOB wheel_folders ${PROJECT_SOURCE_DIR}/.venv/lib/python*/site-packages/nvidia/*)
find_program(LANEWAY_PYTHON python3)
if(LANEWAY_PYTHON)
  execute_process(COMMAND ${LANEWAY_PYTHON} -c "import sysconfig; print(sysconfig.get_path('platlib'))"
                  OUTPUT_VARIABLE site_packages OUTPUT_STRIP_TRAILING_WHITESPACE)
  file(GLOB active_wheel_folders ${site_packages}/nvidia/*)
  list(APPEND wheel_folders ${active_wheel_folders})
endif()

set(LANEWAY_NVIDIA_LIBRARY_FOLDERS "")
foreach(header cuda.h nvrtc.h cublasLt.h cudnn.h)
  string(MAKE_C_IDENTIFIER "LANEWAY_INCLUDE_${header}" folder)
  find_path(${folder} ${header} HINTS ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH
            PATHS /usr/local/cuda ${wheel_folders} PATH_SUFFIXES include)
  if(NOT ${folder})
    message(FATAL_ERROR "${header} was not found. `make` installs NVIDIA's wheels where there is no CUDA toolkit; "
                        "or set CUDAToolkit_ROOT.")
  endif()
  target_include_directories(laneway_dependencies SYSTEM INTERFACE ${${folder}})
  cmake_path(GET ${folder} PARENT_PATH root)
  list(APPEND LANEWAY_NVIDIA_LIBRARY_FOLDERS ${root}/lib64 ${root}/lib)
endforeach()
list(REMOVE_DUPLICATES LANEWAY_NVIDIA_LIBRARY_FOLDERS)
