#pragma once

#include "onnx/operators/common.h"

namespace lw::onnx {

// An activation that another operator names in an attribute, with its parameters in the order of ONNX's attributes.
// Throws Unsupported for a name that it does not know, or the wrong number of parameters.
Value activate(Builder& b, Value x, std::string_view name, const std::vector<float>& parameters = {});

Value log_softmax(Builder& b, Value x, const std::vector<int>& axes);

}  // namespace lw::onnx
