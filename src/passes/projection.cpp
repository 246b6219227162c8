#include "passes/projection.h"

#include <algorithm>

#include "ir/ops.h"
#include "passes/weight_rows.h"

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

// Such as the scale with which a request has quantised the matmul's input, but not its product with a part's own.
bool is_earlier_scalar(const ir::Graph& graph, Value value, Value input) {
  const auto* map = graph[value].as<ir::Map>();
  return value <= input && product(graph[value].shape) == 1 && (map == nullptr || map->body.result().op != Op::Mul);
}

bool is_known_ahead(const ir::Graph& graph, const Rewriter& rewriter, Value value, Value input, int maps_left = 4) {
  const auto is_known = [&](Value operand) { return is_known_ahead(graph, rewriter, operand, input, maps_left - 1); };
  return rewriter.is_constant(value) || is_earlier_scalar(graph, value, input) ||
         (maps_left > 0 && graph[value].as<ir::Map>() != nullptr &&
          std::ranges::all_of(graph[value].operands, is_known));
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
    const bool is_known = is_float(graph[matmul.operands[0]].dtype)
                              ? rewriter.is_constant(operand)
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

// A step's right operand: a constant for each column, times a scalar that a request may compute.
struct Operand {
  Value constants = 0;
  std::optional<Value> factor;
};

class OperandFormula {
 public:
  OperandFormula(const ir::Graph& graph, Rewriter& rewriter, const ColumnStep& step, const ir::Node& matmul)
      : graph_(graph), rewriter_(rewriter), input_(matmul.operands[0]), columns_{matmul.shape[3]} {
    const ir::Node& node = graph[step.map];
    ir::MapBuilder m(rewriter.builder());
    const auto load = [&](int operand, const Dims&, std::optional<ir::Scalar>) {
      const Value read = node.operands[operand];
      // The formula starts with instructions that it does not need.
      if (!is_known_ahead(graph, rewriter, read, input_)) return m.constant(0.0, graph[read].dtype);
      const Dims& shape = graph[read].shape;
      const Dims at = product(shape) == 1 ? Dims(shape.size()) : unflatten_index(ir::loop_index(columns_)[0], shape);
      return load_ahead(m, read, at, {});
    };
    const ir::Body formula = node.as<ir::Map>()->body.up_to(step.operand.value_or(0));
    body_ = m.finish(m.inline_body(formula, Dims(node.shape.size()), load), operands_);
  }

  std::optional<Operand> factored() {
    const std::vector<bool> is_computed = ir::depends_on(body_, [&](const ir::Instruction& in) {
      return in.op == Op::Load && std::ranges::count(scalars_, operands_[in.target]) > 0;
    });
    if (!is_computed.back()) return Operand{extract(body_.size() - 1, columns_), {}};
    if (body_.result().op != Op::Mul) return std::nullopt;
    int factor = body_.result().args[0];
    int constants = body_.result().args[1];
    if (is_computed[constants]) std::swap(factor, constants);
    const auto is_by_column = [](const ir::Instruction& in) { return in.uses_variable(0); };
    if (is_computed[constants] || ir::depends_on(body_, is_by_column)[factor]) return std::nullopt;
    return Operand{extract(constants, columns_), extract(factor, {})};
  }

 private:
  // The rewriter may not have reached the maps.
  ir::Scalar load_ahead(ir::MapBuilder& m, Value value, const Dims& at, std::optional<ir::Scalar> mask) {
    if (rewriter_.is_constant(value)) return m.load(rewriter_[value], at, mask);
    if (is_earlier_scalar(graph_, value, input_)) {
      scalars_.push_back(rewriter_[value]);
      return m.load_operand(rewriter_[value], graph_[value].dtype, at, mask);
    }
    const auto load = [&](int operand, const Dims& index, std::optional<ir::Scalar> inner) {
      return load_ahead(m, graph_[value].operands[operand], index, inner);
    };
    return m.inline_body(graph_[value].as<ir::Map>()->body, at, load, mask);
  }

  Value extract(int id, const Dims& shape) {
    return rewriter_.builder().map(shape, [&](ir::MapBuilder& m, Dims index) {
      index.resize(1);
      return m.inline_body(body_.up_to(id), index, [&](int operand, const Dims& at, std::optional<ir::Scalar> mask) {
        return m.load(operands_[operand], at, mask);
      });
    });
  }

  const ir::Graph& graph_;
  Rewriter& rewriter_;
  const Value input_;
  const Dims columns_;
  ir::Body body_;
  std::vector<Value> operands_;
  std::vector<Value> scalars_;
};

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
  if (!weight_form(graph, rewriter, matmul) || node.shape[3] == 0) return std::nullopt;
  Projection projection{matmul, matmul, ir::loop_index(node.shape), {}};
  while (users[projection.result].size() == 1) {
    std::optional<Projection> longer = followed_by(graph, rewriter, projection, users[projection.result][0]);
    if (!longer || longer->steps.size() == projection.steps.size() || longer->steps.size() > kMostSteps) break;
    if (is_float(graph[node.operands[0]].dtype) && (longer->steps.size() > 1 || longer->steps[0].op != Op::Add)) break;
    projection = *std::move(longer);
  }
  return projection;
}

std::optional<Value> join_projections(const ir::Graph& graph, Rewriter& rewriter, std::span<const Projection> parts) {
  const std::vector<ColumnStep>& steps =
      std::ranges::max_element(parts, {}, [](const Projection& part) { return part.steps.size(); })->steps;
  std::vector<std::vector<const ColumnStep*>> own_steps;
  std::vector<Value> matmuls;
  const std::optional<WeightForm> form = weight_form(graph, rewriter, parts[0].matmul);
  for (const Projection& part : parts) {
    std::optional<std::vector<const ColumnStep*>> own = aligned(part, steps);
    if (!own || weight_form(graph, rewriter, part.matmul) != form) return std::nullopt;
    own_steps.push_back(*std::move(own));
    matmuls.push_back(part.matmul);
  }

  ir::Builder& b = rewriter.builder();
  const ir::Node& first = graph[parts[0].matmul];
  const Value all_weights = arranged_weights(graph, rewriter, matmuls,
                                             [&](const std::vector<Value>& rows) { return ir::concat(b, rows, 2); });
  Value joined = b.add(ir::MatMul{}, {rewriter[first.operands[0]], all_weights}, first.dtype,
                       {1, 1, first.shape[2], b.shape(all_weights)[2]});
  for (size_t i = 0; i < steps.size(); ++i) {
    const ColumnStep& step = steps[i];
    const std::optional<double> neutral = neutral_operand(step.op);
    if (!neutral) {
      joined = step.op == Op::Cast ? ir::cast(b, joined, step.type) : ir::unary(b, step.op, joined);
      continue;
    }
    std::vector<Value> constants;
    std::optional<Value> factor;
    for (size_t part = 0; part < parts.size(); ++part) {
      const ir::Node& matmul = graph[parts[part].matmul];
      const ColumnStep* own = own_steps[part][i];
      const std::optional<Operand> operand = own != nullptr
                                                 ? OperandFormula(graph, rewriter, *own, matmul).factored()
                                                 : Operand{ir::fill(b, {matmul.shape[3]}, *neutral, step.type), {}};
      if (!operand || (part > 0 && operand->factor != factor)) return std::nullopt;
      constants.push_back(operand->constants);
      factor = operand->factor;
    }
    const Value all = ir::concat(b, constants, 0);
    joined = ir::binary(b, step.op, joined, factor ? ir::binary(b, Op::Mul, *factor, all) : all);
  }
  return joined;
}

}  // namespace lw::passes
