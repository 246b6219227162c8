# liblaneway_server.so, which `laneway serve` loads. It uses the runtime through the public API, and is left out where
# its libraries are missing, so that nothing else needs them.
if(NOT LANEWAY_BUILD_SERVER OR WIN32)
  return()
endif()

find_package(OpenSSL QUIET)
find_package(simdjson QUIET)
find_package(ZLIB QUIET)
find_package(PkgConfig QUIET)
find_path(LANEWAY_INCLUDE_beast boost/beast/version.hpp)
find_library(LANEWAY_PROMETHEUS prometheus-cpp-core)
find_program(LANEWAY_PROTOC protoc)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(protobuf QUIET IMPORTED_TARGET protobuf)
endif()
if(NOT (OpenSSL_FOUND AND simdjson_FOUND AND ZLIB_FOUND AND LANEWAY_INCLUDE_beast AND LANEWAY_PROMETHEUS AND protobuf_FOUND
        AND LANEWAY_PROTOC))
  message(NOTICE "`laneway serve` is left out. It needs: libboost-dev libssl-dev libsimdjson-dev prometheus-cpp-dev "
                 "libprotobuf-dev protobuf-compiler pkgconf zlib1g-dev")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS protocol/*.cpp)
add_library(laneway_protocol STATIC ${sources})
target_include_directories(laneway_protocol PUBLIC ${PROJECT_SOURCE_DIR})
target_include_directories(laneway_protocol SYSTEM PUBLIC ${LANEWAY_INCLUDE_beast})
target_compile_definitions(laneway_protocol PUBLIC
  BOOST_ASIO_DISABLE_BOOST_DATE_TIME BOOST_ASIO_DISABLE_CO_AWAIT BOOST_ASIO_NO_DEPRECATED)
if(LANEWAY_SANITIZER MATCHES thread)
  # GCC warns of Asio's fences. ThreadSanitizer ignores them, which can only add reports.
  target_compile_options(laneway_protocol PUBLIC $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-tsan>)
endif()
target_link_libraries(laneway_protocol PUBLIC laneway_base PRIVATE simdjson::simdjson OpenSSL::Crypto ZLIB::ZLIB)

set(schema ${CMAKE_CURRENT_BINARY_DIR}/model_config.pb.cc ${CMAKE_CURRENT_BINARY_DIR}/model_config.pb.h)
add_custom_command(OUTPUT ${schema}
  COMMAND ${LANEWAY_PROTOC} --cpp_out=${CMAKE_CURRENT_BINARY_DIR} model_config.proto
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/config
  DEPENDS config/model_config.proto)
# It is generated, and runs once for each model.
set_source_files_properties(${schema} PROPERTIES COMPILE_OPTIONS "-O0;-w")

file(GLOB sources CONFIGURE_DEPENDS *.cpp config/*.cpp models/*.cpp text/*.cpp http/*.cpp)
add_library(laneway_server MODULE ${sources} ${schema})
target_include_directories(laneway_server SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(laneway_server PRIVATE
  laneway_protocol laneway::laneway OpenSSL::SSL ${LANEWAY_PROMETHEUS} PkgConfig::protobuf)
target_link_options(laneway_server PRIVATE LINKER:--as-needed LINKER:--version-script=${PROJECT_SOURCE_DIR}/library/exports.map)
set_target_properties(laneway_server PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  BUILD_RPATH_USE_ORIGIN ON
  INSTALL_RPATH "$ORIGIN")

# gRPC's CMake package insists on its code generators, which are not used.
if(LANEWAY_BUILD_GRPC)
  pkg_check_modules(grpc QUIET IMPORTED_TARGET grpc++)
endif()
if(grpc_FOUND AND LANEWAY_BUILD_GRPC)
  target_sources(laneway_server PRIVATE grpc/call.cpp grpc/listener.cpp)
  target_compile_definitions(laneway_server PRIVATE LANEWAY_WITH_GRPC)
  target_link_libraries(laneway_server PRIVATE PkgConfig::grpc)
elseif(LANEWAY_BUILD_GRPC)
  message(NOTICE "`laneway serve` will serve no gRPC, which needs: libgrpc++-dev")
endif()

install(TARGETS laneway_server LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})

# The tokenizer's processes run these, which need no package of Laneway's.
foreach(script text/worker.py ../python/laneway/_text.py)
  cmake_path(GET script FILENAME name)
  configure_file(${script} ${PROJECT_BINARY_DIR}/laneway-text/${name} COPYONLY)
  install(FILES ${script} DESTINATION ${CMAKE_INSTALL_LIBDIR}/laneway-text)
endforeach()
