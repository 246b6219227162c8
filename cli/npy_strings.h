// NumPy's strings: all of one width, in bytes or in UTF-32, and padded with zeros.
#pragma once

#include "cli/npy_header.h"

namespace lw::cli {

// From row-major, little-endian data. Throws InvalidInput.
Tensor decode_npy_strings(const NpyHeader& header, std::string_view data);

// Gives the data, and sets the header's width. The strings are bytes if any of them is not UTF-8.
std::string encode_npy_strings(const Tensor& tensor, NpyHeader& header);

}  // namespace lw::cli
