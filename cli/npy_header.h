#pragma once

#include <string>
#include <string_view>

#include "base/tensor.h"

namespace lw::cli {

struct NpyHeader {
  DType dtype = DType::Float32;
  bool big_endian = false;
  bool fortran_order = false;
  Shape shape;

  // An element is `units` of `unit_bytes` each: one number, or a string of bytes or of UTF-32, padded with zeros.
  size_t units = 1;
  size_t unit_bytes = 0;
};

// From "{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }". Throws InvalidInput.
NpyHeader parse_npy_header(std::string_view dictionary);

// The same text, for little-endian and row-major data.
std::string format_npy_header(const NpyHeader& header);

}  // namespace lw::cli
