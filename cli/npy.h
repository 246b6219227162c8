// NumPy's .npy files.
#pragma once

#include <filesystem>
#include <ostream>
#include <string_view>

#include "base/tensor.h"

namespace lw::cli {

// Gives a row-major copy in the host's byte order. Throws InvalidInput.
Tensor decode_npy(std::string_view bytes);

// As decode_npy; errors name the file.
Tensor read_npy(const std::filesystem::path& path);

// Takes a plain tensor or strings. NumPy has no bfloat16, so that is written as float32.
void write_npy(std::ostream& stream, const Tensor& tensor);

}  // namespace lw::cli
