add_executable(laneway_stress main.cpp caller.cpp levels.cpp pool.cpp streams.cpp)
target_link_libraries(laneway_stress PRIVATE laneway::laneway laneway_cuda)
set_target_properties(laneway_stress PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} BUILD_RPATH_USE_ORIGIN ON)
add_dependencies(laneway_stress mock_gpu)
