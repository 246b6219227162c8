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
};

// From "{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }". Throws InvalidInput.
NpyHeader parse_npy_header(std::string_view dictionary);

// The same text, for little-endian and row-major data.
std::string format_npy_header(DType dtype, const Shape& shape);

}  // namespace lw::cli
