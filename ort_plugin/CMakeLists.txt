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
