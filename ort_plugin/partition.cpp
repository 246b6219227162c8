#include "ort_plugin/partition.h"

#include <algorithm>
#include <climits>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "base/log.h"
#include "ort_plugin/encode.h"

namespace lw::plugin {
namespace {

struct Vertex {
  Ort::ConstNode node;
  bool is_taken = false;
  bool is_constant = true;  // it depends on constants alone
  std::vector<size_t> readers;
  int turn = 0;  // ONNX Runtime and the engine alternate, and the engine's nodes of one turn are a group
};

class Partitioner {
 public:
  // The nodes come in an order in which they can run.
  Partitioner(const Ort::ConstGraph& graph, bool takes_control_flow) : graph_(graph) {
    for (const Ort::ConstNode& node : graph.GetNodes()) {
      Vertex vertex{node, (takes_control_flow || node.GetSubgraphs().empty()) && is_encodable(node)};
      for (const Ort::ConstValueInfo& value : values_read_by(node)) {
        const auto maker = makers_.find(value.GetName());
        if (maker != makers_.end()) vertices_[maker->second].readers.push_back(vertices_.size());
        vertex.is_constant &=
            maker == makers_.end() ? value.IsConstantInitializer() : vertices_[maker->second].is_constant;
      }
      for (const Ort::ConstValueInfo& value : values_made_by(node)) makers_[value.GetName()] = vertices_.size();
      vertices_.push_back(std::move(vertex));
    }
  }

  Partition run() && {
    leave_refused_nodes();
    assign_turns();
    Partition result;
    for (auto& [turn, group] : groups()) {
      if (!results_of(group).empty()) result.groups.push_back(std::move(group));
    }
    for (const Vertex& vertex : vertices_) {
      if (!vertex.is_taken) result.left.insert(printable(vertex.node.GetOperatorType()));
    }
    return result;
  }

 private:
  std::map<int, Nodes> groups() const {
    std::map<int, Nodes> found;
    for (const Vertex& vertex : vertices_) {
      if (vertex.is_taken) found[vertex.turn].push_back(vertex.node);
    }
    return found;
  }

  // What the nodes make for others.
  Values results_of(const Nodes& nodes) const {
    const std::unordered_set<const OrtNode*> members(nodes.begin(), nodes.end());
    std::unordered_set<std::string> wanted;
    for (const Ort::ConstValueInfo& value : graph_.GetOutputs()) wanted.insert(value.GetName());
    for (const Vertex& vertex : vertices_) {
      if (members.contains(vertex.node)) continue;
      for (const Ort::ConstValueInfo& value : values_read_by(vertex.node)) wanted.insert(value.GetName());
    }
    Values results;
    for (const Ort::ConstNode& node : nodes) {
      std::ranges::copy_if(values_made_by(node), std::back_inserter(results),
                           [&](const Ort::ConstValueInfo& value) { return wanted.contains(value.GetName()); });
    }
    return results;
  }

  void leave_refused_nodes() {
    const Nodes candidates = groups()[0];
    const Values results = results_of(candidates);
    if (results.empty()) return;
    const EncodedModel model = encode_model(
        graph_, candidates, results, [](const std::string&) { return Declared::Sizes; }, true);
    const laneway_option folder{"external_data_folder", model.data_folder.c_str()};
    const auto refuse = [](void* self, const char* output, const char* reason) {
      auto& partitioner = *static_cast<Partitioner*>(self);
      partitioner.vertices_[partitioner.makers_.at(output)].is_taken = false;
      log(LogLevel::Debug, text("left to ONNX Runtime: {}", reason));
    };
    check(laneway_find_refused_nodes(model.bytes.data(), model.bytes.size(), &folder, 1, refuse, this));
  }

  void assign_turns() {
    const auto gap = [](const Vertex& maker, const Vertex& reader) { return maker.is_taken && !reader.is_taken; };
    for (Vertex& vertex : vertices_) vertex.turn = 0;
    for (const Vertex& vertex : vertices_) {
      for (const size_t index : vertex.readers) {
        Vertex& reader = vertices_[index];
        reader.turn = std::max(reader.turn, vertex.turn + gap(vertex, reader));
      }
    }
    // A quantised weight must be widened in the group that reads it, or it would travel between them in each run.
    for (auto vertex = vertices_.rbegin(); vertex != vertices_.rend(); ++vertex) {
      if (!vertex->is_constant || vertex->readers.empty()) continue;
      vertex->turn = INT_MAX;
      for (const size_t index : vertex->readers)
        vertex->turn = std::min(vertex->turn, vertices_[index].turn - gap(*vertex, vertices_[index]));
    }
  }

  Ort::ConstGraph graph_;
  std::vector<Vertex> vertices_;
  std::unordered_map<std::string, size_t> makers_;
};

}  // namespace

Partition partition(const Ort::ConstGraph& graph, bool takes_control_flow) {
  return Partitioner(graph, takes_control_flow).run();
}

}  // namespace lw::plugin
