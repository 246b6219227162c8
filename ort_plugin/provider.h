#pragma once

#include <set>

#include "ort_plugin/fused_node.h"
#include "ort_plugin/options.h"

namespace lw::plugin {

// Laneway's part in one session.
class Provider : public OrtEp {
 public:
  // `memory` is null for the provider whose tensors are on the host. The release of ONNX Runtime is 1.`ort_minor`.
  Provider(const OrtSessionOptions* session, const DeviceMemory* memory, uint32_t ort_minor);

 private:
  const char* name() const { return memory_ == nullptr ? kHostProvider : kDeviceProvider; }
  void open(const OrtSessionOptions* session);
  void claim(const Ort::ConstGraph& graph, OrtEpGraphSupportInfo* claims);
  std::unique_ptr<FusedNode> compile(const Ort::ConstGraph& graph, const Ort::ConstNode& node);
  void announce();

  const DeviceMemory* memory_;
  uint32_t ort_minor_;
  ProviderOptions options_;
  OwnedRuntime runtime_;  // null where it takes nothing
  std::exception_ptr wrong_option_;

  // Of the graph that was last offered.
  std::string model_name_;
  bool is_subgraph_ = false;
  std::set<std::string> graph_inputs_;
  std::set<std::string> operators_left_;

  bool is_announced_ = false;
};

}  // namespace lw::plugin
