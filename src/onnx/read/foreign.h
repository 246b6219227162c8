// Files that are often mistaken for ONNX models.
#pragma once

#include <string_view>

namespace lw::onnx {

constexpr std::string_view kLfsAdvice =
    "a Git LFS pointer, which only stands for the real file; fetch that with `git lfs install && git lfs pull`";

bool is_lfs_pointer(std::string_view contents);

// What a file that does not decode is instead, and what to do about it; empty if that is not known.
std::string_view identify_foreign_file(std::string_view contents);

}  // namespace lw::onnx
