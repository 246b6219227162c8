// A model as one graph, for requests that agree with the names of its dimensions.
#pragma once

#include "ir/graph.h"
#include "onnx/model.h"

namespace lw::onnx {

// With inputs and outputs in the order of the signature. Throws InvalidModel, or Unsupported with a line for each thing
// that keeps it from being one graph without guards.
ir::Graph lower(const Model& model);

// Fills in what the file leaves out about the outputs that lowering reaches.
void infer_outputs(Model& model);

}  // namespace lw::onnx
