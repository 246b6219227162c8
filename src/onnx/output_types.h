// A file need not give the types and shapes of its outputs.
#pragma once

#include "onnx/model.h"
#include "onnx/value_type.h"

namespace lw::onnx {

// Fills in what the file leaves out or gets wrong about an output.
// A symbol in `type` is a position in `symbol_names`, or past them. A shape that holds only under guards is only
// likely.
void complete_output(Model& model, size_t output, const ValueType& type, std::span<const std::string> symbol_names = {},
                     bool is_only_likely = false);

// Throws InvalidModel unless the output is declared with this type, or as an optional of it.
void check_output_type(const std::string& model_name, const TensorInfo& info, DType dtype);

}  // namespace lw::onnx
