// A pipeline as its author describes it: wires that lead back to inputs through steps, models and functions.
#pragma once

#include <variant>

#include "model/call.h"
#include "model/pipeline/steps/step.h"

namespace lw::pipeline {

struct Node;

struct Port {
  TensorInfo type;  // its name is for messages, but for an input's

  // For a list, whose rows are the objects of one frame, the number of the node that began it. Otherwise 0.
  uint64_t list = 0;
};

// One output of a node. Wires never change, and any number of pipelines may share them.
struct Wire {
  std::shared_ptr<const Node> node;
  size_t output = 0;

  const Port& port() const;
  bool operator==(const Wire&) const = default;
};
using Wires = std::vector<Wire>;

struct NamedWire {
  std::string name;
  Wire wire;
};

struct Input {
  bool is_image = false;
};

using model::Function;

using Operation = std::variant<Input, Step, model::Call, Function>;

struct Node {
  uint64_t number = 0;  // greater than those of the nodes that it reads
  std::string name;     // printable
  Operation operation;
  Wires inputs;
  std::vector<Port> outputs;
};

inline const Port& Wire::port() const { return node->outputs[output]; }

// These throw InvalidArgument for all that can be seen to be wrong without a request.
Wire input_wire(const TensorInfo& type);
Wire image_wire(const std::string& name);
Wires connect(std::string name, Operation operation, Wires inputs);

// Other wires like `outputs`, which start from `inputs` in place of their own.
Wires reconnect(const std::string& name, const std::vector<NamedWire>& outputs, const Wires& inputs);

// All that the outputs depend on, oldest first.
std::vector<std::shared_ptr<const Node>> nodes_behind(const std::vector<NamedWire>& outputs);

// Adds an input for the wire, with a new size wherever one is not fixed. A list's rows have the one in `lists`.
ir::Value add_input(ir::Builder& b, const Port& port, int assumed_rank, std::map<uint64_t, ir::Expr>& lists);

}  // namespace lw::pipeline
