// Made-up inputs, so that the examples run on any model.
#pragma once

#include <algorithm>
#include <cstring>
#include <laneway/laneway.hpp>
#include <string>

// A free batch size becomes 1 and any other free size 64. Float32 elements are all `value`, and others are zero.
inline laneway::Tensors sample_inputs(const laneway::Runtime& runtime, const laneway::Model& model, float value,
                                      laneway::Memory memory = laneway::Memory::Host) {
  laneway::Tensors inputs;
  for (const laneway::TensorInfo& info : model.inputs()) {
    laneway::Shape shape = info.shape.value_or(laneway::Shape{1});
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] < 0) shape[axis] = axis == 0 ? 1 : 64;
    }
    const laneway::Tensor tensor = runtime.allocate(memory, info.dtype, shape);
    if (info.dtype == laneway::DType::Float32) {
      std::ranges::fill(tensor.values<float>(), value);
    } else if (tensor.bytes() > 0) {
      std::memset(tensor.data(), 0, tensor.bytes());
    }
    inputs.add(info.name, tensor);
  }
  return inputs;
}

// The name and type of each output, and the first element of those in float32.
inline std::string summary(const laneway::Tensors& outputs) {
  std::string text;
  for (const auto& [name, tensor] : outputs) {
    text += (text.empty() ? "" : "; ") + name + " " + std::string(laneway::name_of(tensor.dtype()));
    if (tensor.dtype() == laneway::DType::Float32 && tensor.bytes() > 0) {
      text += " starts with " + std::to_string(tensor.values<float>()[0]);
    }
  }
  return text;
}
