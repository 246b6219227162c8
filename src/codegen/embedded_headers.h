#pragma once

#include <span>

namespace lw::codegen {

struct Header {
  const char* name;
  const char* text;
};

// The files in kernels/, which the build copies into the library.
std::span<const Header> embedded_headers();

}  // namespace lw::codegen
