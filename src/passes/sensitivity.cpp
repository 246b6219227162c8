// Walks from the outputs back, and within a map from its result to its loads.
#include "passes/sensitivity.h"

#include <algorithm>

namespace lw::passes {
namespace {

using ir::Instruction;
using ir::Node;
using ir::Op;
using ir::Value;

// Bytes are quantised activations, which are coarser than any rounding.
bool holds_whole_numbers(DType type) { return !is_float(type) && size_of(type) > 1; }

// For what is read in a way that ends its life as an activation.
Sensitivity consumed_as(bool Sensitivity::*role, Sensitivity result) {
  result.*role = true;
  result.is_activation = false;
  return result;
}

Sensitivity through_a_statistic(Sensitivity result) {
  result.is_normalised = result.is_normalised || result.is_divisor;
  result.is_divisor = false;
  return result;
}

std::optional<double> constant_exponent(const ir::Body& body, const Instruction& power) {
  const Instruction& exponent = body[power.args[1]];
  return exponent.op == Op::Constant && is_float(exponent.type) ? std::optional(exponent.constant.real) : std::nullopt;
}

Sensitivity of_argument(const ir::Body& body, const Instruction& in, size_t position, const Sensitivity& result) {
  if (in.op == Op::CheckedIndex) return {.is_coordinate = position == 0};
  if (size_of(in.type) == 1) return {.is_activation = result.is_activation && in.type != DType::Bool};
  if (!is_float(in.type)) return result;
  switch (in.op) {
    case Op::Floor:
    case Op::Ceil:
    case Op::Rem: return consumed_as(&Sensitivity::is_coordinate, result);
    case Op::Sin:
    case Op::Cos:
    case Op::Tan: return consumed_as(&Sensitivity::is_angle, result);
    case Op::Log:
    case Op::Sqrt: return consumed_as(&Sensitivity::is_divisor, result);
    case Op::Div: return position == 1 ? consumed_as(&Sensitivity::is_divisor, result) : result;
    case Op::Pow:
      return constant_exponent(body, in).value_or(0) < 1 ? consumed_as(&Sensitivity::is_divisor, result) : result;
    case Op::Exp: return through_a_statistic(result);
    default: return result;
  }
}

class Tracer {
 public:
  Tracer(const ir::Graph& graph, const std::vector<bool>& is_half_operand)
      : graph_(graph), is_half_operand_(is_half_operand), found_(graph.size()) {}

  std::vector<Sensitivity> run() && {
    for (const Value output : graph_.outputs) found_[output].is_coordinate = holds_whole_numbers(graph_[output].dtype);
    for (Value value = graph_.size() - 1; value >= 0; --value) visit(graph_[value], found_[value]);
    return std::move(found_);
  }

 private:
  void visit(const Node& node, Sensitivity& own) {
    for (int i = 0; i < node.main_operand_count(); ++i) found_[node.operands[i]].is_activation = true;
    if (const auto* map = node.as<ir::Map>()) {
      if (adds_to_half_operand(node, map->body)) own.is_normalised = false;
      visit_body(node, map->body, own);
    } else if (const auto* reduce = node.as<ir::Reduce>()) {
      const Node& operand = graph_[node.operands[0]];
      const bool adds_pairs = reduce->combine == Op::Add && product(operand.shape) == product(node.shape) * 2;
      found_[node.operands[0]] |=
          adds_pairs && is_square(operand) ? consumed_as(&Sensitivity::is_spectrum, own) : through_a_statistic(own);
    } else if (node.as<ir::Sort>() != nullptr) {
      found_[node.operands[0]].is_ranked = true;
    } else if (node.as<ir::Scan>() != nullptr) {
      found_[node.operands[0]] |= own;
    } else if (node.as<ir::Recurrence>() != nullptr || node.as<ir::Fourier>() != nullptr) {
      for (const Value operand : node.operands_with_rows()) found_[operand].is_activation = true;
    } else if (node.as<ir::Scatter>() != nullptr) {
      found_[node.operands[0]] |= own;
      found_[node.operands[1]].is_coordinate = true;
      found_[node.operands[2]] |= own;
    }
  }

  void visit_body(const Node& node, const ir::Body& body, const Sensitivity& own) {
    const auto loads_square = [&](int id) {
      return body[id].op == Op::Load && is_square(graph_[node.operands[body[id].target]]);
    };
    const auto loads_reduction = [&](int id) {
      return body[id].op == Op::Load && graph_[node.operands[body[id].target]].as<ir::Reduce>() != nullptr;
    };
    std::vector<Sensitivity> uses(body.size());
    uses.back() = own;
    for (int id = body.size() - 1; id >= 0; --id) {
      const Instruction& in = body[id];
      if (in.op == Op::Load) {
        found_[node.operands[in.target]] |= uses[id];
        continue;
      }
      if (in.op == Op::Add && std::ranges::all_of(in.args, loads_square))
        uses[id] = consumed_as(&Sensitivity::is_spectrum, uses[id]);
      if (in.op == Op::Equal && std::ranges::any_of(in.args, loads_reduction)) {
        for (const int arg : in.args) uses[arg].is_ranked = true;
      }
      for (size_t i = 0; i < in.args.size(); ++i) uses[in.args[i]] |= of_argument(body, in, i, uses[id]);
    }
  }

  static bool is_square(const Node& node) {
    const auto* map = node.as<ir::Map>();
    if (map == nullptr) return false;
    const Instruction& last = map->body.result();
    return (last.op == Op::Mul && last.args[0] == last.args[1]) ||
           (last.op == Op::Pow && constant_exponent(map->body, last) == 2);
  }

  bool adds_to_half_operand(const Node& node, const ir::Body& body) const {
    const auto only_adds = [](const Instruction& in) { return in.op == Op::Load || in.op == Op::Add; };
    const auto is_half_term = [&](Value term) {
      return is_half_operand_[term] && product(graph_[term].shape) == product(node.shape);
    };
    return !is_half_operand_.empty() && !body.is_view() && std::ranges::all_of(body.instructions, only_adds) &&
           std::ranges::any_of(node.operands, is_half_term);
  }

  const ir::Graph& graph_;
  const std::vector<bool>& is_half_operand_;
  std::vector<Sensitivity> found_;
};

}  // namespace

Sensitivity& Sensitivity::operator|=(const Sensitivity& other) {
  for (const auto use :
       {&Sensitivity::is_coordinate, &Sensitivity::is_ranked, &Sensitivity::is_angle, &Sensitivity::is_spectrum,
        &Sensitivity::is_divisor, &Sensitivity::is_normalised, &Sensitivity::is_activation}) {
    this->*use = this->*use || other.*use;
  }
  return *this;
}

std::vector<Sensitivity> find_sensitivities(const ir::Graph& graph, const std::vector<bool>& is_half_operand) {
  return Tracer(graph, is_half_operand).run();
}

}  // namespace lw::passes
