# A program of its own, since it replaces operator new and the driver's functions.
add_executable(laneway_faults
  main.cpp injection.cpp fatal_test.cpp lifetime_test.cpp sweep_test.cpp
  ../api/gpu.cpp ../api/scorer.cpp ../support/devices.cpp ../support/model_writer.cpp ../support/tensors.cpp)
target_include_directories(laneway_faults PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(laneway_faults PRIVATE laneway_runtime GTest::gtest ${CMAKE_DL_LIBS})
target_compile_options(laneway_faults PRIVATE -O0)
set_target_properties(laneway_faults PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  BUILD_RPATH "${LANEWAY_NVIDIA_LIBRARY_FOLDERS}"
  BUILD_RPATH_USE_ORIGIN ON)
add_test(NAME laneway_faults COMMAND laneway_faults)

# It stands in for all of NVIDIA's libraries. It has none of cuDNN's functions, so that counts as missing.
add_library(mock_gpu MODULE mock/compiler.cpp mock/cublas.cpp mock/memory.cpp mock/work.cpp mock/device.cpp)
target_include_directories(mock_gpu PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_include_directories(mock_gpu SYSTEM PRIVATE $<TARGET_PROPERTY:laneway_dependencies,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_options(mock_gpu PRIVATE -O0)
set(folder ${PROJECT_BINARY_DIR}/mock-gpu)
set_target_properties(mock_gpu PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${folder} OUTPUT_NAME cuda SUFFIX .so.1 CXX_VISIBILITY_PRESET default)
file(MAKE_DIRECTORY ${folder})
foreach(name nvrtc.so.${LANEWAY_CUDA_MAJOR} cublasLt.so.${LANEWAY_CUDA_MAJOR} cudnn.so.9)
  file(CREATE_LINK libcuda.so.1 ${folder}/lib${name} SYMBOLIC)
endforeach()
add_dependencies(laneway_faults mock_gpu)
