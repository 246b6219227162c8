// The parts of an ONNX file that lowering reads. Names point into the file's bytes.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "base/tensor.h"

namespace lw::onnx {

constexpr int kMaxRank = 32;     // in the engine
constexpr int kMaxNesting = 32;  // of subgraphs and of calls to functions

struct StoredTensor {
  std::string_view name;
  std::optional<Tensor> tensor;  // empty where Laneway has no such kind of tensor; read through `resident`
  std::string kind;              // then: "string", "sparse" and so on
  std::string_view bytes;        // as the file encodes it

  // In place of `tensor`, for a type that QuantizeLinear gives.
  struct Packed {
    DType dtype = DType::Int4;
    Shape shape;
    Tensor codes;  // a uint8 vector; read through `resident`
  };
  std::optional<Packed> packed;
};

struct Graph;

// With ONNX's numbers.
enum class AttributeKind : uint8_t { Other = 0, Float, Int, String, Tensor, Graph, Floats, Ints, Strings };

struct Attribute {
  std::string_view name;
  AttributeKind kind = AttributeKind::Other;
  std::vector<int64_t> ints;  // a single Int or Float is a list of one
  std::vector<float> floats;
  std::string_view string;
  std::vector<std::string_view> strings;
  std::shared_ptr<const StoredTensor> tensor;
  std::vector<Graph> graphs;
  std::string_view reference;  // in a function: the caller's attribute that gives the value
};

struct Node {
  std::string_view name;
  std::string_view op_type;
  std::string_view domain;  // empty for the standard operators
  std::string_view overload;
  std::vector<std::string_view> inputs;  // an optional input or output that is left out has an empty name
  std::vector<std::string_view> outputs;
  std::vector<Attribute> attributes;
  std::string_view bytes;  // as the file encodes it; empty for a Constant that the file has as an initializer

  // Null where it has none of that name.
  const Attribute* attribute(std::string_view wanted) const;
};

struct Graph {
  std::vector<Node> nodes;  // each after those whose outputs it reads
  std::vector<StoredTensor> initializers;
  std::vector<std::string_view> inputs;  // without those that have an initializer
  std::vector<std::string_view> outputs;
  std::vector<std::string_view> captures;  // what it reads from the graphs around it
  std::string_view bytes;
};

// The version of each domain.
using Opsets = std::map<std::string_view, int64_t>;

// An operator that the model defines by other operators.
struct Function {
  Graph body;
  std::vector<Attribute> defaults;
  Opsets opsets;
  std::string_view bytes;
};

// Domain, name and overload.
using FunctionName = std::tuple<std::string_view, std::string_view, std::string_view>;

class Storage;

struct Document {
  std::shared_ptr<const Storage> storage;  // holds the bytes that all else points into
  Graph graph;
  Opsets opsets;
  std::map<FunctionName, Function> functions;

  // Null unless the file defines the node's operator.
  const Function* function_called_by(const Node& node) const {
    const auto found = functions.find({node.domain, node.op_type, node.overload});
    return found == functions.end() ? nullptr : &found->second;
  }

  // Whether one of these nodes, or of the subgraphs and functions under them, is wanted.
  bool runs(const Node& node, bool (*is_wanted)(const Node&)) const;
  bool runs(const Graph& nodes, bool (*is_wanted)(const Node&)) const;
};

inline std::string_view canonical_domain(std::string_view domain) { return domain == "ai.onnx" ? "" : domain; }

// `Conv node "stem"`, or `Conv node for "y"` where only its output has a name.
std::string describe(const Node& node);

// Its inputs, and what its subgraphs capture.
std::vector<std::string_view> names_read_by(const Node& node);

// ONNX's name for an element type that dtype_from_code lacks.
std::string name_of_foreign_type(int64_t code);

// Orders the nodes and fills in the captures, after those of the subgraphs. Throws InvalidModel for a cycle, or a name
// that is defined twice.
void link(Graph& graph);

// Throws InvalidModel if a graph with nothing around it has captures.
void check_closed(const Graph& graph);

}  // namespace lw::onnx
