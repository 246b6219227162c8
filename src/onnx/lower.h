#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"
#include "onnx/model.h"

namespace lw::onnx {

// The model as primitives, with inputs and outputs in the order of its signature. Each free dimension of an input is
// one ir::Expr::size. Throws InvalidModel, or Unsupported with all that find_unsupported gives.
ir::Graph lower(const Model& model);

// One line for each thing in the model that the engine cannot run; empty if lower() would not throw Unsupported.
std::vector<std::string> find_unsupported(const Model& model);

}  // namespace lw::onnx
