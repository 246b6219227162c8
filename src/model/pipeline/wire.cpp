#include "model/pipeline/wire.h"

#include <algorithm>

namespace lw::pipeline {
namespace {

std::shared_ptr<Node> new_node(std::string name, Operation operation, Wires inputs) {
  static std::atomic<uint64_t> count = 0;
  return std::make_shared<Node>(Node{++count, std::move(name), std::move(operation), std::move(inputs)});
}

TensorInfo type_with(DType dtype, const Shape& shape) {
  return {.dtype = dtype, .has_shape = true, .shape = shape, .dim_names = std::vector<std::string>(shape.size())};
}

void expect_inputs(const Wires& inputs, size_t count) {
  if (inputs.size() != count) fail(ErrorKind::InvalidArgument, "expected {} inputs, got {}", count, inputs.size());
}

void expect_plain(const Port& port) {
  if (is_plain(port.type.dtype)) return;
  fail(ErrorKind::InvalidArgument, "expected numbers or bool, got {}; only a model takes or gives that",
       format_type(port.type));
}

std::vector<Port> outputs_of(const Node& node, const Step& step) {
  expect_inputs(node.inputs, step.ranks.size());
  ir::Builder b;
  std::map<uint64_t, ir::Expr> lists;
  Operands operands;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Port& port = node.inputs[i].port();
    expect_plain(port);
    if (port.list != 0 && step.list_input != i)
      fail(ErrorKind::InvalidArgument, "input {} cannot be a list of objects, and {} is one", i, port.type.name);
    operands.push_back(add_input(b, port, step.ranks[i], lists));
  }
  uint64_t list = step.list_input ? node.inputs[*step.list_input].port().list : 0;
  if (list == 0 && step.role != Step::Role::Plain) list = node.number;

  std::vector<Port> ports;
  for (const ir::Value result : step.lower(b, operands)) {
    Shape shape;
    for (const ir::Expr& size : b.shape(result)) shape.push_back(size.constant().value_or(-1));
    ports.push_back({type_with(b.dtype(result), shape), shape.empty() ? 0 : list});
  }
  return ports;
}

// The shapes that files declare for outputs are often wrong, so only those that a plan gives count as fixed.
std::vector<Port> outputs_of(const Node& node, model::Call& model) {
  const Signature& signature = model.callee.model->signature;
  expect_inputs(node.inputs, signature.inputs.size());
  const uint64_t list = node.inputs.empty() ? 0 : node.inputs[0].port().list;
  model.takes_lists =
      list != 0 && std::ranges::all_of(node.inputs, [&](const Wire& in) { return in.port().list == list; });

  bool is_fixed = true;
  std::vector<Tensor> samples;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const TensorInfo& given = node.inputs[i].port().type;
    const TensorInfo& declared = signature.inputs[i];
    Shape shape = given.has_shape ? given.shape : declared.shape;
    if (model.takes_lists && !shape.empty()) shape[0] = 1;
    if (!model::may_be(given.dtype, shape, declared)) {
      fail(ErrorKind::InvalidArgument, "input {}: expected {}, got {} from {}", quote(declared.name),
           format_type(declared), format_type(given), printable(given.name));
    }
    for (size_t axis = 0; axis < declared.shape.size(); ++axis)
      shape[axis] = std::max(shape[axis], declared.shape[axis]);
    is_fixed = is_fixed && (given.has_shape || declared.has_shape) && std::ranges::count(shape, -1) == 0;
    samples.push_back({given.dtype, shape});
  }
  const std::vector<Shape> shapes =
      (is_fixed ? planned_shapes(model, samples) : std::nullopt).value_or(std::vector<Shape>());
  is_fixed = !shapes.empty();
  std::vector<Port> ports;
  for (const TensorInfo& declared : signature.outputs) {
    TensorInfo type = type_with(declared.dtype, is_fixed ? shapes[ports.size()] : Shape(declared.shape.size(), -1));
    type.has_shape = is_fixed || !declared.shape.empty();
    ports.push_back({is_container(declared.dtype) ? declared : type, model.takes_lists ? list : 0});
  }
  return ports;
}

std::vector<Port> outputs_of(const Node& node, const Function& function) {
  for (const Wire& input : node.inputs) expect_plain(input.port());
  std::vector<Port> ports;
  ports.reserve(function.output_types.size());
  for (const DType dtype : function.output_types) expect_plain(ports.emplace_back(Port{{.dtype = dtype}}));
  return ports;
}

std::vector<Port> outputs_of(const Node& /*node*/, const Input& /*input*/) {
  fail(ErrorKind::Internal, "an input reads no wires");
}

Wire wire_from(const Input& input, const TensorInfo& type) {
  if (is_container(type.dtype))
    fail(ErrorKind::InvalidArgument, "input {}: expected a tensor's type, got {}", quote(type.name),
         name_of(type.dtype));
  const std::shared_ptr<Node> node = new_node(text("input {}", quote(type.name)), input, {});
  node->outputs = {{type}};
  return {node};
}

}  // namespace

Wire input_wire(const TensorInfo& type) { return wire_from({}, type); }

Wire image_wire(const std::string& name) {
  return wire_from({true}, {name, DType::UInt8, true, {-1, -1, -1}, {"height", "width", "channels"}});
}

Wires connect(std::string name, Operation operation, Wires inputs) {
  const std::shared_ptr<Node> node = new_node(std::move(name), std::move(operation), std::move(inputs));
  Wires wires;
  try {
    node->outputs = std::visit([&](auto& kind) { return outputs_of(*node, kind); }, node->operation);
    for (Port& port : node->outputs) {
      if (port.list != 0) expect_plain(port);
      port.type.name = text("output {} of {}", wires.size(), node->name);
      if (port.list != 0 && port.type.has_shape) {
        port.type.shape[0] = -1;
        port.type.dim_names[0] = "objects";
      }
      wires.push_back({node, wires.size()});
    }
  } catch (const Error& error) {
    const bool is_misfit = error.kind() == ErrorKind::InvalidModel || error.kind() == ErrorKind::InvalidInput;
    const std::string_view message = error.what();
    throw Error(is_misfit ? ErrorKind::InvalidArgument : error.kind(),
                message.starts_with(node->name) ? error.what() : text("{}: {}", node->name, message));
  }
  return wires;
}

Wires reconnect(const std::string& name, const std::vector<NamedWire>& outputs, const Wires& inputs) {
  const std::vector<std::shared_ptr<const Node>> nodes = nodes_behind(outputs);
  const auto is_input = [](const auto& node) { return std::holds_alternative<Input>(node->operation); };
  if (const auto count = std::ranges::count_if(nodes, is_input); count != std::ssize(inputs))
    fail(ErrorKind::InvalidArgument, "{}: expected {} inputs, got {}", name, count, inputs.size());

  std::map<uint64_t, Wires> made;
  const auto successor = [&](const Wire& wire) { return made.at(wire.node->number).at(wire.output); };
  auto next_input = inputs.begin();
  for (const std::shared_ptr<const Node>& node : nodes) {
    Wires read(node->inputs.size());
    std::ranges::transform(node->inputs, read.begin(), successor);
    made[node->number] = is_input(node) ? Wires{*next_input++} : connect(node->name, node->operation, std::move(read));
  }
  Wires wires;
  wires.reserve(outputs.size());
  for (const NamedWire& output : outputs) wires.push_back(successor(output.wire));
  return wires;
}

std::vector<std::shared_ptr<const Node>> nodes_behind(const std::vector<NamedWire>& outputs) {
  std::map<uint64_t, std::shared_ptr<const Node>, std::greater<>> found;
  for (const NamedWire& output : outputs) found.emplace(output.wire.node->number, output.wire.node);
  std::vector<std::shared_ptr<const Node>> nodes;
  // What a node reads is older, and so is added ahead of the loop.
  for (const auto& [number, node] : found) {
    for (const Wire& input : node->inputs) found.emplace(input.node->number, input.node);
    nodes.push_back(node);
  }
  std::ranges::reverse(nodes);
  return nodes;
}

ir::Value add_input(ir::Builder& b, const Port& port, int assumed_rank, std::map<uint64_t, ir::Expr>& lists) {
  const TensorInfo& type = port.type;
  ir::Dims shape = ir::to_dims(type.has_shape ? type.shape : Shape(assumed_rank, -1));
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (axis == 0 && port.list != 0) {
      if (!lists.contains(port.list)) lists[port.list] = b.add_size("objects");
      shape[axis] = lists[port.list];
    } else if (shape[axis] == -1) {
      const bool is_named = type.has_shape && !type.dim_names[axis].empty();
      shape[axis] = b.add_size(is_named ? printable(type.dim_names[axis]) : text("shape[{}]", axis));
    }
  }
  return b.input(type.dtype, shape);
}

}  // namespace lw::pipeline
