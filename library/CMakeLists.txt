# liblaneway.so or laneway.dll, and the package that find_package(laneway) finds.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

target_compile_definitions(laneway_runtime PRIVATE LANEWAY_BUILDING_LIBRARY LANEWAY_VERSION="${PROJECT_VERSION}")

add_library(laneway_library SHARED $<TARGET_OBJECTS:laneway_runtime>)
add_library(laneway::laneway ALIAS laneway_library)
target_link_libraries(laneway_library PRIVATE laneway_runtime)
target_include_directories(laneway_library INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(laneway_library INTERFACE cxx_std_20)

# The version script also hides the standard library's templates. The library is never unloaded, since a caller's CUDA
# graph may call back into it long after the last handle is gone. The DLL sees to that itself.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
if(WIN32)
  # From this list of its functions, Microsoft's `lib` makes an import library.
  target_link_options(laneway_library PRIVATE LINKER:--output-def=${PROJECT_BINARY_DIR}/laneway.def)
  install(FILES ${PROJECT_BINARY_DIR}/laneway.def TYPE LIB)
  set_target_properties(laneway_library PROPERTIES PREFIX "")
else()
  target_link_options(laneway_library PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
endif()
if(NOT LANEWAY_SANITIZER)
  target_link_options(laneway_library PRIVATE LINKER:--no-undefined)
endif()

set_target_properties(laneway_library PROPERTIES
  OUTPUT_NAME laneway
  EXPORT_NAME laneway
  SOVERSION ${PROJECT_VERSION_MAJOR}
  LINKER_LANGUAGE CXX
  LINK_DEPENDS ${exports}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  BUILD_RPATH "${LANEWAY_NVIDIA_LIBRARY_FOLDERS}"
  BUILD_RPATH_USE_ORIGIN ON)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/laneway)
write_basic_package_version_file(laneway-config-version.cmake COMPATIBILITY SameMajorVersion)
install(TARGETS laneway_library EXPORT laneway)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/laneway TYPE INCLUDE)
install(EXPORT laneway NAMESPACE laneway:: FILE laneway-targets.cmake DESTINATION ${package_folder})
install(FILES laneway-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/laneway-config-version.cmake
        DESTINATION ${package_folder})
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE TYPE DOC)
