#pragma once

#include "onnx/model.h"

namespace lw::onnx {

struct RefusedNode {
  std::string output;  // its first
  std::string reason;
};

// The nodes of the model's own graph that the engine cannot run. Each is judged alone, on the types that the file
// declares for what it reads, so one that is refused hides none after it. A node whose answer depends on a request
// is not among them.
std::vector<RefusedNode> find_refused_nodes(const Model& model);

}  // namespace lw::onnx
