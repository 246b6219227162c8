#include "passes/projection.h"

#include <algorithm>

#include "ir/ops.h"

namespace lw::passes {
namespace {

using ir::Dims;
using ir::Op;
using ir::Value;

// What a part that lacks such a step can take for it.
std::optional<double> neutral_operand(Op op) {
  if (op == Op::Add || op == Op::Sub) return 0;
  return op == Op::Mul || op == Op::Div ? std::optional<double>(1) : std::nullopt;
}

// Whether it can be computed as soon as the matmul's input is there, as the scale of a dynamic quantisation can.
bool is_known_ahead(const ir::Graph& graph, const Rewriter& rewriter, Value value, Value input, int maps_left = 4) {
  const auto is_known = [&](Value operand) { return is_known_ahead(graph, rewriter, operand, input, maps_left - 1); };
  return rewriter.is_constant(value) || value <= input ||
         (maps_left > 0 && graph[value].as<ir::Map>() != nullptr &&
          std::ranges::all_of(graph[value].operands, is_known));
}

// Of a value that is known ahead. The rewriter has not reached the maps after `input`.
ir::Scalar load_ahead(const ir::Graph& graph, const Rewriter& rewriter, ir::MapBuilder& m, Value value, Value input,
                      const Dims& at, std::optional<ir::Scalar> mask) {
  // All parts then share it.
  if (mask && product(graph[value].shape) == 1)
    return load_ahead(graph, rewriter, m, value, input, Dims(at.size()), {});
  if (rewriter.is_constant(value) || value <= input) return m.load(rewriter[value], at, mask);
  const auto load = [&](int operand, const Dims& index, std::optional<ir::Scalar> inner) {
    return load_ahead(graph, rewriter, m, graph[value].operands[operand], input, index, inner);
  };
  return m.inline_body(graph[value].as<ir::Map>()->body, at, load, mask);
}

// With the steps of `map`, if it has nothing else.
std::optional<Projection> followed_by(const ir::Graph& graph, const Rewriter& rewriter, Projection projection,
                                      Value map) {
  const ir::Node& node = graph[map];
  if (node.as<ir::Map>() == nullptr) return std::nullopt;
  const ir::Body& body = node.as<ir::Map>()->body;
  const auto is_source = [&](const ir::Instruction& in) {
    return in.op == Op::Load && node.operands[in.target] == projection.result;
  };
  if (std::ranges::count_if(body.instructions, is_source) != 1) return std::nullopt;
  const auto source = std::ranges::find_if(body.instructions, is_source);
  if (!dependencies_of(*source).empty()) return std::nullopt;
  for (ir::Expr& place : projection.index) place = substitute_variables(place, source->index);

  const auto differs_in_a_column = [&](const ir::Instruction& in) {
    if (in.op != Op::Load) return !in.index.empty();
    const Value operand = node.operands[in.target];
    const Dims& shape = graph[operand].shape;
    const bool is_by_column =
        product(shape) == graph[projection.matmul].shape[3] && flatten_index(in.index, shape) == projection.index[3];
    const ir::Node& matmul = graph[projection.matmul];
    const bool is_known = is_float(matmul.dtype) ? rewriter.is_constant(operand)
                                                 : is_known_ahead(graph, rewriter, operand, matmul.operands[0]);
    return !is_known || !dependencies_of(in).empty() || (product(shape) != 1 && !is_by_column);
  };
  const std::vector<bool> differs = ir::depends_on(body, differs_in_a_column);
  auto running = static_cast<int>(source - body.instructions.begin());
  for (int id = running + 1; id < body.size(); ++id) {
    const ir::Instruction& in = body[id];
    if (!differs[id]) continue;
    std::vector<int> args = in.args;
    if ((in.op == Op::Add || in.op == Op::Mul) && args[1] == running) std::swap(args[0], args[1]);
    const bool is_step = neutral_operand(in.op) ? !differs[args[1]] : in.op == Op::Cast || in.op == Op::Round;
    if (!is_step || args[0] != running) return std::nullopt;
    projection.steps.push_back({in.op, in.type, map, args.size() > 1 ? std::optional(args[1]) : std::nullopt});
    running = id;
  }
  projection.result = map;
  return running == body.size() - 1 ? std::optional(std::move(projection)) : std::nullopt;
}

// The right operand of a step in one of its own part's columns.
ir::Scalar operand_of(const ir::Graph& graph, const Rewriter& rewriter, ir::MapBuilder& m, const ColumnStep& step,
                      Value input, const ir::Expr& column, ir::Scalar is_in_part) {
  const ir::Node& node = graph[step.map];
  const std::vector<ir::Instruction>& all = node.as<ir::Map>()->body.instructions;
  const ir::Body formula{{all.begin(), all.begin() + step.operand.value_or(0) + 1}};
  const auto load = [&](int operand, const Dims&, std::optional<ir::Scalar>) {
    const Value read = node.operands[operand];
    // The formula starts with instructions that it does not need.
    if (!is_known_ahead(graph, rewriter, read, input)) return m.constant(0.0, graph[read].dtype);
    // A vector that each request computes would be a kernel of its own.
    const bool is_computed = graph[read].as<ir::Map>() != nullptr && product(graph[read].shape) != 1;
    const Value reached = is_computed ? std::min(input, read - 1) : input;
    return load_ahead(graph, rewriter, m, read, reached, unflatten_index(column, graph[read].shape), is_in_part);
  };
  return m.inline_body(formula, Dims(node.shape.size()), load);
}

// For each of `wanted`, the part's own step, or null for a neutral one.
std::optional<std::vector<const ColumnStep*>> aligned(const Projection& part, std::span<const ColumnStep> wanted) {
  std::vector<const ColumnStep*> steps;
  auto next = part.steps.begin();
  for (const ColumnStep& step : wanted) {
    const bool has_it = next != part.steps.end() && next->op == step.op && next->type == step.type;
    if (!has_it && !step.operand) return std::nullopt;
    steps.push_back(has_it ? &*next++ : nullptr);
  }
  return next == part.steps.end() ? std::optional(std::move(steps)) : std::nullopt;
}

}  // namespace

std::optional<Projection> match_projection(const ir::Graph& graph, std::span<const std::vector<Value>> users,
                                           const Rewriter& rewriter, Value matmul) {
  constexpr size_t kMostSteps = 12;  // most are a vector in the epilogue's registers
  const ir::Node& node = graph[matmul];
  if (node.as<ir::MatMul>() == nullptr || !rewriter.is_constant(node.operands[1])) return std::nullopt;
  if (node.shape[0] != 1 || node.shape[1] != 1) return std::nullopt;
  Projection projection{matmul, matmul, ir::loop_index(node.shape), {}};
  while (users[projection.result].size() == 1) {
    std::optional<Projection> longer = followed_by(graph, rewriter, projection, users[projection.result][0]);
    if (!longer || longer->steps.size() == projection.steps.size() || longer->steps.size() > kMostSteps) break;
    if (is_float(node.dtype) && (longer->steps.size() > 1 || longer->steps[0].op != Op::Add)) break;
    projection = *std::move(longer);
  }
  return projection;
}

std::optional<Value> join_projections(const ir::Graph& graph, Rewriter& rewriter, std::span<const Projection> parts) {
  const std::vector<ColumnStep>& steps =
      std::ranges::max_element(parts, {}, [](const Projection& part) { return part.steps.size(); })->steps;
  std::vector<std::vector<const ColumnStep*>> own_steps;
  std::vector<Value> weights;
  for (const Projection& part : parts) {
    std::optional<std::vector<const ColumnStep*>> own = aligned(part, steps);
    if (!own) return std::nullopt;
    own_steps.push_back(*std::move(own));
    weights.push_back(rewriter[graph[part.matmul].operands[1]]);
  }

  ir::Builder& b = rewriter.builder();
  const ir::Node& first = graph[parts[0].matmul];
  const Value all_weights = ir::concat(b, weights, 2);
  Value joined = b.add(ir::MatMul{}, {rewriter[first.operands[0]], all_weights}, first.dtype,
                       {1, 1, first.shape[2], b.shape(all_weights)[2]});
  for (size_t i = 0; i < steps.size(); ++i) {
    const ColumnStep& step = steps[i];
    const std::optional<double> neutral = neutral_operand(step.op);
    if (!neutral) {
      joined = step.op == Op::Cast ? ir::cast(b, joined, step.type) : ir::unary(b, step.op, joined);
      continue;
    }
    const Value operands = b.map({b.shape(all_weights)[2]}, [&](ir::MapBuilder& m, const Dims& index) {
      ir::Scalar result = m.constant(*neutral, step.type);
      ir::Expr column = index[0];
      for (size_t part = 0; part < parts.size(); ++part) {
        const ir::Expr& columns = graph[parts[part].matmul].shape[3];
        const ir::Scalar is_in_part = m.condition(less(-1, column) * less(column, columns));
        if (const ColumnStep* own = own_steps[part][i])
          result =
              select(is_in_part, operand_of(graph, rewriter, m, *own, first.operands[0], column, is_in_part), result);
        column = column - columns;
      }
      return result;
    });
    joined = ir::binary(b, step.op, joined, operands);
  }
  return joined;
}

}  // namespace lw::passes
