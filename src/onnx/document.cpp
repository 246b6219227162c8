#include "onnx/document.h"

#include <algorithm>
#include <array>
#include <unordered_map>
#include <unordered_set>

namespace lw::onnx {
namespace {

constexpr int kGiven = -1;  // the producer of an input or an initializer
using Producers = std::unordered_map<std::string_view, int>;

Producers find_producers(const Graph& graph) {
  Producers producers;
  const auto define = [&](std::string_view name, int producer) {
    if (name.empty()) fail(ErrorKind::InvalidModel, "an input or initializer has no name");
    if (!producers.emplace(name, producer).second) {
      fail(ErrorKind::InvalidModel, "the tensor {} is defined twice", quote(name));
    }
  };
  for (const StoredTensor& initializer : graph.initializers) define(initializer.name, kGiven);
  for (const std::string_view name : graph.inputs) define(name, kGiven);
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const std::string_view name : graph.nodes[i].outputs) {
      if (!name.empty()) define(name, static_cast<int>(i));
    }
  }
  return producers;
}

// Depth first, so that a sorted graph keeps its order, and without recursion, since a chain may be of any length.
void sort_nodes(std::vector<Node>& nodes, std::vector<std::vector<int>> waits_for) {
  enum class State : uint8_t { New, Open, Placed };
  std::vector<State> states(nodes.size(), State::New);
  std::vector<Node> sorted;
  sorted.reserve(nodes.size());
  for (size_t root = 0; root < nodes.size(); ++root) {
    if (states[root] == State::Placed) continue;
    std::vector<int> path{static_cast<int>(root)};
    while (!path.empty()) {
      const int current = path.back();
      states[current] = State::Open;
      if (waits_for[current].empty()) {
        states[current] = State::Placed;
        sorted.push_back(std::move(nodes[current]));
        path.pop_back();
        continue;
      }
      const int next = waits_for[current].back();
      waits_for[current].pop_back();
      if (states[next] == State::Open) {
        fail(ErrorKind::InvalidModel, "the graph has a cycle through the {}", describe(nodes[next]));
      }
      if (states[next] == State::New) path.push_back(next);
    }
  }
  nodes = std::move(sorted);
}

}  // namespace

std::vector<std::string_view> names_read_by(const Node& node) {
  std::vector<std::string_view> names = node.inputs;
  for (const Attribute& attribute : node.attributes) {
    for (const Graph& graph : attribute.graphs) names.insert(names.end(), graph.captures.begin(), graph.captures.end());
  }
  std::erase(names, std::string_view());
  return names;
}

std::string describe(const Node& node) {
  if (!node.name.empty()) return text("{} node {}", printable(node.op_type), quote(node.name));
  if (node.outputs.empty()) return text("{} node", printable(node.op_type));
  return text("{} node for {}", printable(node.op_type), quote(node.outputs.front()));
}

std::string name_of_foreign_type(int64_t code) {
  static constexpr auto kNames = std::to_array<std::pair<int64_t, const char*>>({
      {0, "untyped"},
      {8, "string"},
      {14, "complex64"},
      {15, "complex128"},
      {17, "float8e4m3fn"},
      {18, "float8e4m3fnuz"},
      {19, "float8e5m2"},
      {20, "float8e5m2fnuz"},
      {21, "uint4"},
      {22, "int4"},
      {23, "float4e2m1"},
      {24, "float8e8m0"},
      {25, "uint2"},
      {26, "int2"},
  });
  for (const auto& [known, name] : kNames) {
    if (known == code) return name;
  }
  return text("type {}", code);
}

void link(Graph& graph) {
  const Producers producers = find_producers(graph);
  std::unordered_set<std::string_view> captured;
  const auto producer_of = [&](std::string_view name) {
    if (const auto found = producers.find(name); found != producers.end()) return found->second;
    if (captured.insert(name).second) graph.captures.push_back(name);
    return kGiven;
  };
  std::vector<std::vector<int>> waits_for(graph.nodes.size());
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const std::string_view name : names_read_by(graph.nodes[i])) {
      if (const int producer = producer_of(name); producer != kGiven) waits_for[i].push_back(producer);
    }
  }
  for (const std::string_view name : graph.outputs) {
    if (name.empty()) fail(ErrorKind::InvalidModel, "an output has no name");
    producer_of(name);
  }
  sort_nodes(graph.nodes, std::move(waits_for));
}

void check_closed(const Graph& graph) {
  if (graph.captures.empty()) return;
  const std::string_view missing = graph.captures.front();
  for (const Node& node : graph.nodes) {
    const std::vector<std::string_view> names = names_read_by(node);
    if (std::find(names.begin(), names.end(), missing) != names.end()) {
      fail(ErrorKind::InvalidModel, "the {} reads {}, which nothing defines", describe(node), quote(missing));
    }
  }
  fail(ErrorKind::InvalidModel, "nothing defines the output {}", quote(missing));
}

const Attribute* Node::attribute(std::string_view wanted) const {
  const auto found = std::ranges::find(attributes, wanted, &Attribute::name);
  return found == attributes.end() ? nullptr : &*found;
}

bool Document::runs(const Node& node, bool (*is_wanted)(const Node&)) const {
  const auto in_graph = [&](const Graph& inner) { return runs(inner, is_wanted); };
  const Function* function = function_called_by(node);
  return is_wanted(node) || (function != nullptr && in_graph(function->body)) ||
         std::ranges::any_of(node.attributes, [&](const Attribute& attribute) {
           return std::ranges::any_of(attribute.graphs, in_graph);
         });
}

bool Document::runs(const Graph& nodes, bool (*is_wanted)(const Node&)) const {
  return std::ranges::any_of(nodes.nodes, [&](const Node& node) { return runs(node, is_wanted); });
}

}  // namespace lw::onnx
