include(GNUInstallDirs)

# ONNX Runtime's plugin, a client of the C API. Of src/ it uses only base's helpers for text and files.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(laneway_ort_plugin MODULE ${sources})
target_include_directories(laneway_ort_plugin PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(laneway_ort_plugin PRIVATE ORT_API_MANUAL_INIT)
target_link_libraries(laneway_ort_plugin PRIVATE laneway::laneway laneway_base)
set_target_properties(laneway_ort_plugin PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  BUILD_RPATH_USE_ORIGIN ON
  INSTALL_RPATH "$ORIGIN")

if(WIN32)
  set_target_properties(laneway_ort_plugin PROPERTIES PREFIX "")
  install(TARGETS laneway_ort_plugin LIBRARY DESTINATION ${CMAKE_INSTALL_BINDIR})
  return()
endif()
target_link_options(laneway_ort_plugin PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
install(TARGETS laneway_ort_plugin LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})

# What `laneway exec` preloads. It brings its own C++ runtime, since the program may need a newer one than the system's.
file(GLOB sources CONFIGURE_DEPENDS exec/*.cpp)
add_library(laneway_exec MODULE ${sources})
target_include_directories(laneway_exec PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(laneway_exec PRIVATE laneway_dependencies)
# Its dlsym must end in a jump, which only the optimiser makes.
target_compile_options(laneway_exec PRIVATE -O2)
target_link_options(laneway_exec PRIVATE -static-libstdc++ -static-libgcc LINKER:--gc-sections LINKER:--exclude-libs,ALL
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exec/exports.map)
set_target_properties(laneway_exec PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
configure_file(exec/sitecustomize.py ${PROJECT_BINARY_DIR}/laneway-exec/sitecustomize.py COPYONLY)
install(TARGETS laneway_exec LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(FILES exec/sitecustomize.py DESTINATION ${CMAKE_INSTALL_LIBDIR}/laneway-exec)

if(LANEWAY_BUILD_TESTS)
  add_executable(laneway_plugin_bench EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/bench/ort_plugin.cpp)
  target_compile_definitions(laneway_plugin_bench PRIVATE ORT_API_MANUAL_INIT)
  target_link_libraries(laneway_plugin_bench PRIVATE laneway::laneway laneway_dependencies)
  set_target_properties(laneway_plugin_bench PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
    BUILD_RPATH_USE_ORIGIN ON)
endif()
