#pragma once

#include <string>

#include "base/precision.h"
#include "onnx/model.h"

namespace lw::segments {

// For people: the stages that loading would compile, and how each is batched. Needs no GPU. Throws as loading does.
std::string describe(const onnx::Model& model, Precision precision);

}  // namespace lw::segments
