#include "ir/graph.h"

#include <algorithm>
#include <utility>

namespace lw::ir {
namespace {

constexpr size_t kSmallBytes = 1024;

// In elements: what loading may compute from nothing, and from each element that the model holds.
constexpr double kFoldingAllowance = 1 << 28;
constexpr double kFoldingForEachWeight = 32;

// The elements that computing a node of constant shape goes through. A view takes none unless it is larger than its
// source.
double folding_cost(const Graph& graph, const Node& node) {
  const auto count = [](const Node& of) {
    double elements = 1;
    for (const Expr& size : of.shape) elements *= static_cast<double>(size.constant_term());
    return elements;
  };
  if (node.as<Constant>() != nullptr || (node.is_view() && count(node) <= count(graph[node.operands[0]]))) return 0;
  if (node.as<MatMul>() != nullptr)
    return count(node) * (1 + 2 * static_cast<double>(graph[node.operands[0]].shape[3].constant_term()));
  return count(node) + (node.as<Reduce>() != nullptr ? count(graph[node.operands[0]]) : 0);
}

void verify_body(const Graph& graph, const Body& body, std::span<const Value> operands, const Dims& shape) {
  ensure(body.size() > 0, "a body has a result");
  for (int id = 0; id < body.size(); ++id) {
    const Instruction& in = body[id];
    ensure(std::ranges::all_of(dependencies_of(in), [&](int used) { return used < id; }), "a body is in order");
    const auto is_foreign = [&](const Atom& atom) {
      return atom.kind == AtomKind::Variable &&
             (std::cmp_greater_equal(atom.id, shape.size()) || atom.args[0] != shape[atom.id]);
    };
    for (const Expr& e : in.index) ensure(!e.contains(is_foreign), "a body's variables are its axes");
    if (in.op != Op::Load) continue;
    ensure(std::cmp_less(in.target, operands.size()), "a load names an operand");
    const Node& source = graph[operands[in.target]];
    ensure(source.dtype == in.type && source.shape.size() == in.index.size(), "a load fits its operand");
  }
}

void verify_routine(const Graph& graph, const Node& node) {
  const auto operand = [&](size_t i) -> const Node& { return graph[node.operands.at(i)]; };
  const auto is = [&](size_t i, DType dtype, const Dims& shape) {
    return operand(i).dtype == dtype && operand(i).shape == shape;
  };
  const Expr& rows = node.shape.at(0);
  if (node.as<Sort>() != nullptr) {
    ensure(node.rank() == 2 && node.dtype == DType::Int32 && operand(0).rank() == 2 && operand(0).shape[0] == rows,
           "a sort gives positions for each row");
  } else if (const auto* scatter = node.as<Scatter>()) {
    const Expr& n = operand(1).shape.at(1);
    ensure(node.rank() == 3 && is(0, node.dtype, node.shape) && is(1, DType::Int32, {rows, n}) &&
               is(2, node.dtype, {rows, n, node.shape[2]}) &&
               (!scatter->combine || !scatter->is_ordered || is(3, DType::Int32, {rows, n})),
           "a scatter's operands agree");
  } else if (const auto* layer = node.as<Recurrence>()) {
    const Expr& directions = node.shape.at(2);
    const Expr& width = node.shape.at(3);
    const Expr& sequences = operand(1).shape.at(0);
    const Expr steps = node.shape[1] - (layer->is_packed ? sequences : 1) * layer->states();
    ensure(rows == (layer->is_packed ? 1 : sequences) &&
               is(0, node.dtype, {rows, steps, directions, width * layer->gates()}) &&
               is(1, node.dtype, {sequences, directions, layer->states(), width}) &&
               is(2, DType::Int32, layer->is_packed ? Dims{sequences, 3} : Dims{rows}) &&
               is(3, node.dtype, {directions, width * layer->gates(), ceil_div(width, 4) * 4}) &&
               is(4, node.dtype, {directions, 3, width}),
           "a recurrence's operands agree");
  } else if (node.as<DoubleMatMul>() != nullptr) {
    const Expr& k = operand(0).shape.at(2);
    ensure(node.dtype == DType::Float64 && is(0, node.dtype, {rows, node.shape.at(1), k}) &&
               is(1, node.dtype, {rows, node.shape.at(2), k}),
           "a matmul's shapes agree");
  } else if (node.as<Fourier>() != nullptr) {
    const int64_t length = operand(1).shape.at(0).constant().value_or(0);
    ensure(node.rank() == 3 && node.shape[2] == 2 && node.dtype == DType::Float32 &&
               !Fourier::radices_of(length).empty() &&
               is(0, node.dtype, {rows, operand(0).shape.at(1), operand(0).shape.at(2)}) &&
               is(1, node.dtype, {length, 2}),
           "a Fourier transform's operands agree");
  } else {
    ensure(node.rank() == 3 && node.dtype == DType::Int32 && is(0, DType::Float32, {rows, operand(0).shape.at(1), 4}) &&
               is(1, DType::Int32, {rows, node.shape[1], operand(1).shape.at(2)}) && is(2, DType::Float32, {rows}),
           "a suppression's operands agree");
  }
}

void verify_node(const Graph& graph, const Node& node) {
  const auto operand = [&](size_t i) -> const Node& { return graph[node.operands.at(i)]; };
  ensure(std::ranges::none_of(node.shape, &Expr::varies), "a shape depends on sizes alone");
  for (int i = 0; i < node.main_operand_count(); ++i) {
    const DType type = operand(i).dtype;
    const bool fits = node.dtype != DType::Int32 ? type == (is_byte(operand(0).dtype) ? DType::UInt8 : node.dtype)
                      : i == 0                   ? is_byte(type)
                                                 : type == DType::Int8;
    ensure(operand(i).rank() == 4 && node.rank() == 4 && fits,
           "a product has operands of rank 4 and of the type that it multiplies in");
  }
  if (const auto* map = node.as<Map>()) {
    verify_body(graph, map->body, node.operands, node.shape);
    ensure(map->body.result().type == node.dtype, "a map has its body's type");
  } else if (const auto* reduce = node.as<Reduce>()) {
    Dims expected = operand(0).shape;
    for (const int axis : reduce->axes) expected.at(axis) = 1;
    ensure(expected == node.shape && std::ranges::is_sorted(reduce->axes), "a reduction keeps its axes");
  } else if (node.is_routine()) {
    verify_routine(graph, node);
  } else if (node.as<Scan>() != nullptr) {
    ensure(operand(0).shape == node.shape, "a scan keeps its shape");
  } else if (node.as<MatMul>() != nullptr) {
    const Dims& a = operand(0).shape;
    ensure(operand(1).shape == Dims{a[0], a[1], node.shape[3], a[3]} &&
               node.shape == Dims{a[0], a[1], a[2], node.shape[3]},
           "a matmul's shapes agree");
  } else if (const auto* conv = node.as<Conv>()) {
    ensure(operand(0).shape[3] == operand(1).shape[3] * conv->groups && operand(1).shape[0] == node.shape[3],
           "a convolution's channels agree");
    ensure(!conv->depth || conv->groups == 1, "a convolution with depth has one group");
  } else if (const auto* attention = node.as<Attention>()) {
    const Dims& q = operand(0).shape;
    const Expr& heads = operand(1).shape[1];
    const Expr& keys = operand(1).shape[2];
    ensure((heads == q[1] || exact_div(q[1], heads)) && operand(1).shape == Dims{q[0], heads, keys, q[3]} &&
               operand(2).shape == Dims{q[0], heads, keys, node.shape[3]},
           "an attention's shapes agree");
    verify_body(graph, attention->score, std::span(node.operands).subspan(3), score_shape(graph, node));
    const Node& last = operand(node.operands.size() - 1);
    ensure(!attention->is_packed || (q[2] == keys && last.dtype == DType::Int32 && last.rank() == 1),
           "packed attention has one list of tokens, and its bounds");
    ensure(!attention->past || (last.dtype == DType::Int64 && last.rank() == 2 && last.shape[0] == q[0]),
           "attention with a past has a table for each batch entry");
  }
}

}  // namespace

bool Constant::operator==(const Constant& other) const {
  if (tensor.dtype != other.tensor.dtype || tensor.shape != other.tensor.shape) return false;
  const size_t bytes = tensor.bytes();
  return tensor.data == other.tensor.data || bytes == 0 ||
         (bytes <= kSmallBytes && std::memcmp(tensor.data, other.tensor.data, bytes) == 0);
}

uint64_t Constant::hash() const {
  const size_t bytes = tensor.bytes();
  if (bytes > kSmallBytes) return std::hash<const void*>()(tensor.data);
  return std::hash<std::string_view>()({static_cast<const char*>(tensor.data), bytes});
}

bool Node::is_routine() const {
  return as<Sort>() != nullptr || as<Scatter>() != nullptr || as<Suppress>() != nullptr ||
         as<Recurrence>() != nullptr || as<Fourier>() != nullptr || as<DoubleMatMul>() != nullptr;
}

std::span<const Value> Node::operands_with_rows() const {
  if (as<Recurrence>() != nullptr) return std::span(operands).first(3);
  return std::span(operands).first(as<Fourier>() != nullptr ? 1 : operands.size());
}

std::vector<Expr*> Conv::sizes() {
  std::vector<Expr*> all{&pads_before.front(), &pads_before.back(), &pads_after.front(), &pads_after.back()};
  if (depth) all.insert(all.end(), {&depth->planes, &depth->result_planes, &depth->pad_before, &depth->pad_after});
  return all;
}

bool Conv::has_size(const std::function<bool(const Expr&)>& is_it) const {
  Conv copy = *this;
  return std::ranges::any_of(copy.sizes(), [&](const Expr* size) { return is_it(*size); });
}

int Node::main_operand_count() const {
  if (as<Attention>() != nullptr) return 3;
  return as<MatMul>() != nullptr || as<Conv>() != nullptr ? 2 : 0;
}

LeastPrecision Node::least_precision() const {
  if (const auto* matmul = as<MatMul>()) return matmul->least_precision;
  if (const auto* conv = as<Conv>()) return conv->least_precision;
  return as<Attention>() != nullptr ? as<Attention>()->least_precision : LeastPrecision::Float32;
}

Dims score_shape(const Graph& graph, const Node& attention) {
  const std::optional<Past>& past = attention.as<Attention>()->past;
  return with(attention.shape, 3, graph[attention.operands[1]].shape[2] + (past ? past->tokens : 0));
}

DType operand_type(const Node& product, DType type, Precision precision) {
  return product.least_precision() == LeastPrecision::Half ? gemm_type(type, precision) : type;
}

std::string Requirement::explain(const std::function<std::string(const Expr&)>& show) const {
  std::string explanation = message;
  size_t position = 0;
  for (const Expr& value : values) {
    position = explanation.find("{}", position);
    if (position == std::string::npos) break;
    const std::string shown = show(value);
    explanation.replace(position, 2, shown);
    position += shown.size();
  }
  return explanation;
}

std::vector<std::vector<Value>> users_of(const Graph& graph) {
  std::vector<std::vector<Value>> users(graph.size());
  for (Value value = 0; value < graph.size(); ++value) {
    for (const Value operand : graph[value].operands) {
      if (users[operand].empty() || users[operand].back() != value) users[operand].push_back(value);
    }
  }
  return users;
}

bool widens_bytes(const Graph& graph, const Node& node) {
  constexpr int64_t kLeastElements = 4096;
  return node.as<Map>() != nullptr && is_float(node.dtype) && std::ranges::any_of(node.operands, [&](Value operand) {
           return is_byte(graph[operand].dtype) && product(graph[operand].shape).constant() >= kLeastElements;
         });
}

std::vector<bool> find_constants(const Graph& graph, const std::function<bool(const Node&)>& may_fold_product) {
  const auto is_size = [](const Atom& atom) { return atom.kind == AtomKind::Size; };
  // A check must be able to fail each request, so what it guards is not computed ahead of them.
  const auto needs_request = [&](const Instruction& in) {
    return (in.op == Op::CheckedIndex && in.target >= 0) ||
           std::ranges::any_of(in.index, [&](const Expr& e) { return e.contains(is_size); });
  };
  double allowance = kFoldingAllowance;
  for (const Node& node : graph.nodes) {
    if (const auto* weight = node.as<Constant>())
      allowance += kFoldingForEachWeight * static_cast<double>(weight->tensor.count());
  }
  std::vector<bool> constant(graph.size());
  for (Value value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    const auto* map = node.as<Map>();
    constant[value] = node.as<Input>() == nullptr && !node.is_routine() &&
                      (node.main_operand_count() == 0 || (may_fold_product && may_fold_product(node))) &&
                      constant_shape(node.shape) && !widens_bytes(graph, node) &&
                      std::ranges::all_of(node.operands, [&](Value operand) { return constant[operand]; }) &&
                      (map == nullptr || std::ranges::none_of(map->body.instructions, needs_request));
    // The rest is computed by each request, in memory that the budget covers.
    const double cost = constant[value] ? folding_cost(graph, node) : 0;
    constant[value] = constant[value] && cost <= allowance;
    if (constant[value]) allowance -= cost;
  }
  return constant;
}

void verify(const Graph& graph) {
  for (Value value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    ensure(std::ranges::all_of(node.operands, [&](Value operand) { return operand >= 0 && operand < value; }),
           "operands come before their users");
    verify_node(graph, node);
  }
  for (const Value input : graph.inputs) ensure(graph.nodes.at(input).as<Input>() != nullptr, "inputs are inputs");
  for (const Value output : graph.outputs) ensure(output >= 0 && output < graph.size(), "outputs exist");
}

std::string describe_sizes(std::span<const std::string> names, std::span<const int64_t> sizes) {
  std::vector<std::string> parts;
  parts.reserve(names.size());
  for (size_t id = 0; id < names.size(); ++id) parts.push_back(text("{}={}", names[id], sizes[id]));
  return join(parts);
}

void check_requirements(std::span<const Requirement> requirements, std::span<const std::string> size_names,
                        std::span<const int64_t> sizes) {
  for (const Requirement& requirement : requirements) {
    if (evaluate(requirement.condition, sizes) != 0) continue;
    const std::string reason = requirement.explain([&](const Expr& e) { return std::to_string(evaluate(e, sizes)); });
    fail(ErrorKind::InvalidInput, "the model cannot take {}: {}: {}", describe_sizes(size_names, sizes),
         requirement.origin, reason);
  }
}

}  // namespace lw::ir
