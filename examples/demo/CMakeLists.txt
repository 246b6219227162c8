# Built only inside Laneway's tree: memory.cpp borrows its loader of the CUDA driver.
add_executable(laneway_demo main.cpp memory.cpp)
target_link_libraries(laneway_demo PRIVATE laneway::laneway laneway_cuda)
set_target_properties(laneway_demo PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} BUILD_RPATH_USE_ORIGIN ON)
