#pragma once

#include <string>

#include "ir/graph.h"
#include "onnx/model.h"

namespace lw::onnx {

// The model as primitives, with inputs and outputs in the order of its signature. Each free dimension of an input is
// one ir::Expr::size. Throws InvalidModel, or Unsupported with a line for each thing that keeps it from being one
// graph.
ir::Graph lower(const Model& model);

// Some exporters give every input's dimensions names of their own, and all later sizes of a large model then allow for
// broadcasting, which hides its structure. This takes two free sizes that are broadcast together to be equal.
struct TiedGraph {
  ir::Graph graph;
  bool has_ties = false;
  Signature signature;  // the model's, with what lowering shows of the outputs' shapes
};
TiedGraph lower_tied(const Model& model);

// Fills in what the file leaves out about the outputs that lowering reaches.
void infer_outputs(Model& model);

// Whether this name of a dimension of `input` means the same size in all inputs. Exporters write "?", "-1" or "None"
// for sizes that have nothing to do with each other.
bool names_one_size(const std::string& name, const TensorInfo& input);

}  // namespace lw::onnx
