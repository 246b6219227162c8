// Questions about ONNX Runtime's graphs, which are valid only inside the call that offers them.
#pragma once

#include <string>
#include <vector>

#include "ort_plugin/boundary.h"

namespace lw::plugin {

using Nodes = std::vector<Ort::ConstNode>;
using Values = std::vector<Ort::ConstValueInfo>;

// Its inputs, and what its subgraphs capture. Like the next, it skips those that are left out.
Values values_read_by(const Ort::ConstNode& node);
Values values_made_by(const Ort::ConstNode& node);

// What the nodes read and none of them makes, constants too, in the order of first use.
Values free_values(const Nodes& nodes);

// UNDEFINED for what is no tensor.
ONNXTensorElementDataType element_type(const Ort::ConstValueInfo& value);

// Whether the node can be written as ONNX, and all the tensors in it that are not constant are of the engine's types.
bool is_encodable(const Ort::ConstNode& node);

// The model's file, or else its graph, for messages.
std::string model_name(const Ort::ConstGraph& graph);

}  // namespace lw::plugin
