# A program of its own, since it replaces operator new and the driver's functions.
file(GLOB sources CONFIGURE_DEPENDS *.cpp ../support/system*.cpp)
laneway_keep_this_system(sources)
add_executable(laneway_faults ${sources}
  ../api/finder.cpp ../api/gpu.cpp ../api/scorer.cpp ../support/devices.cpp ../support/model_writer.cpp ../support/tensors.cpp)
target_include_directories(laneway_faults PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(laneway_faults PRIVATE laneway_runtime GTest::gtest ${CMAKE_DL_LIBS})
target_compile_options(laneway_faults PRIVATE -O0)
set_target_properties(laneway_faults PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  BUILD_RPATH "${LANEWAY_NVIDIA_LIBRARY_FOLDERS}"
  BUILD_RPATH_USE_ORIGIN ON)
add_test(NAME laneway_faults COMMAND laneway_faults)

# It stands in for all of NVIDIA's libraries.
file(GLOB sources CONFIGURE_DEPENDS mock/*.cpp)
laneway_keep_this_system(sources)
add_library(mock_gpu MODULE ${sources})
target_include_directories(mock_gpu PRIVATE ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(mock_gpu PRIVATE laneway_dependencies)
target_compile_options(mock_gpu PRIVATE -O0)
set(folder ${PROJECT_BINARY_DIR}/mock-gpu)
set_target_properties(mock_gpu PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder} CXX_VISIBILITY_PRESET default)
if(WIN32)
  set_target_properties(mock_gpu PROPERTIES PREFIX "" OUTPUT_NAME nvcuda)
  foreach(name nvrtc64_${LANEWAY_CUDA_MAJOR}0_0 cublasLt64_${LANEWAY_CUDA_MAJOR} cudnn64_9)
    add_custom_command(TARGET mock_gpu POST_BUILD
      COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:mock_gpu> ${folder}/${name}.dll)
  endforeach()
else()
  set_target_properties(mock_gpu PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1)
  file(MAKE_DIRECTORY ${folder})
  foreach(name nvrtc.so.${LANEWAY_CUDA_MAJOR} cublasLt.so.${LANEWAY_CUDA_MAJOR} cudnn.so.9)
    file(CREATE_LINK libcuda.so.1 ${folder}/lib${name} SYMBOLIC)
  endforeach()
endif()
add_dependencies(laneway_faults mock_gpu)
