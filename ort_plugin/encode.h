// Writes nodes of ONNX Runtime's graph as a model of their own, which is the form that Laneway's API takes.
#pragma once

#include <functional>

#include "ort_plugin/data_file.h"
#include "ort_plugin/graph.h"

namespace lw::plugin {

// How much of a value's shape is declared. ONNX Runtime enforces only the shapes of the model's inputs, and exporters
// leave stale sizes in the others.
enum class Declared : uint8_t { Type, Rank, Sizes };

struct EncodedModel {
  std::string bytes;
  std::unique_ptr<DataFile> data;  // null unless the weights are too large for the bytes
  std::string data_folder;
};

// Its inputs are the nodes' free values that are not constant. Equal nodes give equal bytes, so their sessions share a
// model and its queue. With `declares_all`, the values between the nodes have types too.
EncodedModel encode_model(const Ort::ConstGraph& graph, const Nodes& nodes, const Values& outputs,
                          const std::function<Declared(const std::string& name)>& declared, bool declares_all);

}  // namespace lw::plugin
