// Exporters compute some sizes in floating point, as in floor(height * 0.5). These follow such arithmetic exactly.
#pragma once

#include <optional>

#include "ir/builder.h"

namespace lw::onnx {

// The elements of a float scalar or short vector, where they are whole numbers that constants and sizes fix.
std::optional<ir::Dims> whole_numbers(const ir::Builder& b, ir::Value value);

// The same for any such numbers, rounded towards zero.
std::optional<ir::Dims> truncated_numbers(const ir::Builder& b, ir::Value value);

}  // namespace lw::onnx
