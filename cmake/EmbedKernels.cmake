# Gives `target` a source file that holds the text of the kernel headers, so that NVRTC needs no file at run time.
function(laneway_embed_kernels target folder)
  file(GLOB_RECURSE headers CONFIGURE_DEPENDS ${folder}/*.cuh)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})
  set(entries "")
  foreach(header ${headers})
    cmake_path(RELATIVE_PATH header BASE_DIRECTORY ${folder} OUTPUT_VARIABLE name)
    file(READ ${header} contents)
    string(APPEND entries "{\"${name}\", R\"kernel(${contents})kernel\"},\n")
  endforeach()
  set(source ${CMAKE_CURRENT_BINARY_DIR}/embedded_headers.cpp)
  file(CONFIGURE OUTPUT ${source} @ONLY CONTENT [[
#include "codegen/embedded_headers.h"
static constexpr lw::codegen::Header kHeaders[] = {
@entries@};
std::span<const lw::codegen::Header> lw::codegen::embedded_headers() { return kHeaders; }
]])
  target_sources(${target} PRIVATE ${source})
endfunction()
