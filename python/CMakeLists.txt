# The extension module. It builds with the library, or by itself for another Python, against a library that is built:
#   cmake -S python -B FOLDER -DPython_EXECUTABLE=... -DLANEWAY_PREBUILT=build
cmake_minimum_required(VERSION 3.24)

if(NOT TARGET laneway::laneway)
  project(laneway_python LANGUAGES CXX)
  include(../cmake/Compiler.cmake)
  add_library(laneway::laneway SHARED IMPORTED)
  set_target_properties(laneway::laneway PROPERTIES
    IMPORTED_LOCATION ${LANEWAY_PREBUILT}/liblaneway.so.0
    INTERFACE_INCLUDE_DIRECTORIES ${CMAKE_CURRENT_SOURCE_DIR}/../include)
  set(output_folder ${LANEWAY_PREBUILT})
else()
  set(output_folder ${PROJECT_BINARY_DIR})
  # In the package they are in laneway/lib and laneway/bin, beside NVIDIA's wheels.
  set(wheel_libraries cu13 cudnn)
  if(LANEWAY_CUDA_MAJOR EQUAL 12)
    set(wheel_libraries cuda_nvrtc cublas cudnn)
  endif()
  list(TRANSFORM wheel_libraries REPLACE "^(.+)$" "$ORIGIN/../../nvidia/\\1/lib")
  set_target_properties(laneway_library laneway_cli PROPERTIES INSTALL_RPATH "${wheel_libraries}")
endif()

include(../cmake/SystemPackages.cmake)
find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  laneway_fail_without("Python 3.11 or later, with its headers,")
endif()

# CMake has this target from 3.26 on. On Linux it is the same headers.
if(NOT TARGET Python::SABIModule)
  add_library(Python::SABIModule ALIAS Python::Module)
endif()

# Both are the same for every Python, so they may come from another environment.
set(LANEWAY_TOOLS_PYTHON ${Python_EXECUTABLE} CACHE FILEPATH "A Python that has nanobind and NumPy")
execute_process(
  COMMAND ${LANEWAY_TOOLS_PYTHON} -c "import nanobind, numpy; print(nanobind.cmake_dir(), numpy.get_include(), sep=';')"
  OUTPUT_VARIABLE tool_folders OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
list(POP_FRONT tool_folders nanobind_DIR numpy_headers)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS binding/*.cpp)
# nanobind has the stable ABI from Python 3.12 on.
nanobind_add_module(laneway_python STABLE_ABI NB_DOMAIN laneway NB_SUPPRESS_WARNINGS ${sources})
target_include_directories(laneway_python SYSTEM PRIVATE ${numpy_headers})
target_include_directories(laneway_python PRIVATE ../src)
target_link_libraries(laneway_python PRIVATE laneway::laneway)
set_target_properties(laneway_python PROPERTIES
  OUTPUT_NAME _core
  LIBRARY_OUTPUT_DIRECTORY ${output_folder}
  BUILD_WITH_INSTALL_RPATH ON
  INSTALL_RPATH "$ORIGIN/lib")

install(TARGETS laneway_python DESTINATION . COMPONENT python EXCLUDE_FROM_ALL)
