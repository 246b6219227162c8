#pragma once

#include "ort_plugin/device_memory.h"
#include "ort_plugin/graph.h"

namespace lw::plugin {

using OwnedModel = std::unique_ptr<laneway_model, Release<laneway_model_release>>;

// A group of nodes as ONNX Runtime runs it. All the threads that call Run come here at once, and so meet in its queue.
class FusedNode : public OrtNodeComputeInfo {
 public:
  // `memory` is null where the tensors are on the host.
  FusedNode(OwnedModel model, const Ort::ConstNode& node, const DeviceMemory* memory);

 private:
  struct Input {
    size_t position;  // among the node's
    const laneway_tensor_info* info;
  };

  void compute(Ort::KernelContext context) const;

  OwnedModel model_;
  const DeviceMemory* memory_;
  std::vector<Input> inputs_;
};

}  // namespace lw::plugin
