// Values of any type, to and from ONNX Runtime.
#pragma once

#include "ort/library.h"

namespace lw::ort {

// ONNX's number for one of ORT's element types.
int onnx_element_type(int ort_type);

// Takes host memory that agrees with `declared`, and may borrow it. Null for a value that is absent.
Owned<OrtValue> to_ort(const Library& library, const Tensor& tensor, const TensorInfo& declared);

// Shares nothing with the value, which may itself point into a caller's memory.
Tensor copy_from_ort(const Library& library, OrtValue* value);

}  // namespace lw::ort
