#include <algorithm>
#include <utility>

#include "ir/graph.h"

namespace lw::ir {
namespace {

using Names = std::span<const std::string>;

std::string atom_to_string(const Atom& atom, Names size_names) {
  const auto arg = [&](size_t i) { return to_string(atom.args[i], size_names); };
  const auto bracketed = [&](size_t i) {
    return atom.args[i].constant() || atom.args[i].as_atom() != nullptr ? arg(i) : "(" + arg(i) + ")";
  };
  switch (atom.kind) {
    case AtomKind::Size: return std::cmp_less(atom.id, size_names.size()) ? size_names[atom.id] : text("s{}", atom.id);
    case AtomKind::Variable: return text("i{}", atom.id);
    case AtomKind::Data: return text("t{}", atom.id);
    case AtomKind::FloorDiv: return text("({}/{})", bracketed(0), bracketed(1));
    case AtomKind::Min: return text("min({}, {})", arg(0), arg(1));
    case AtomKind::Max: return text("max({}, {})", arg(0), arg(1));
    case AtomKind::NonNegative: return text("({} >= 0)", arg(0));
    case AtomKind::Broadcast: return text("broadcast({}, {})", arg(0), arg(1));
  }
  return {};
}

std::string instruction_to_string(const Instruction& in, Names operand_names, Names size_names) {
  const std::string args = join(in.args, ", ", [](int id) { return text("t{}", id); });
  switch (in.op) {
    case Op::Constant: return is_float(in.type) ? text("{:g}", in.constant.real) : std::to_string(in.constant.integer);
    case Op::Index: return to_string(in.index[0], size_names);
    case Op::Load:
      return operand_names[in.target] + to_string(in.index, size_names) + (args.empty() ? "" : " if " + args);
    case Op::CheckedIndex: return text("checked({}) < {}", args, to_string(in.index[0], size_names));
    case Op::Cast: return text("{}({})", name_of(in.type), args);
    case Op::Accumulator: return text("accumulator({})", in.target > 0 ? std::to_string(in.target - kFirstOfPair) : "");
    case Op::Unmasked:
      return text("unmasked({}) in {} or below {:g}", args, to_string(in.index, size_names), in.constant.real);
    case Op::Store: return text("store({}) to {}{}", args, operand_names[in.target], to_string(in.index, size_names));
    case Op::Reduce:
    case Op::Scan: return text("{}_{}({})", name_of(in.op), name_of(static_cast<Op>(in.target)), args);
    default: return text("{}({})", name_of(in.op), args);
  }
}

std::string primitive_to_string(const Node& node, Names size_names) {
  std::vector<std::string> operands;
  operands.reserve(node.operands.size());
  for (const Value operand : node.operands) operands.push_back(text("%{}", operand));
  if (const auto* input = node.as<Input>()) return text("input {}", input->position);
  if (node.as<Constant>() != nullptr) return "constant";
  if (const auto* map = node.as<Map>()) return text("map {{ {} }}", to_string(map->body, operands, size_names));
  if (const auto* reduce = node.as<Reduce>()) {
    return text("reduce_{} {} over [{}]", name_of(reduce->combine), operands[0], join(reduce->axes));
  }
  if (const auto* scan = node.as<Scan>()) {
    return text("scan_{} {} along {}", name_of(scan->combine), operands[0], scan->axis);
  }
  if (const auto* conv = node.as<Conv>()) {
    return text("conv {} strides [{}] dilations [{}] pads {} {} groups {}{}", join(operands), join(conv->strides),
                join(conv->dilations), to_string(conv->pads_before, size_names),
                to_string(conv->pads_after, size_names), conv->groups,
                conv->depth ? text(" depth {}", conv->depth->taps) : "");
  }
  if (const auto* attention = node.as<Attention>()) {
    constexpr std::array kZeroed{"", " zero_masked_rows", " zero_nan_rows"};
    return text("attention {} {{ {} }}{}{}{}{}", join(Names(operands).first(3)),
                to_string(attention->score, Names(operands).subspan(3), size_names),
                kZeroed[static_cast<int>(attention->zeroed_rows)], attention->is_packed ? " packed" : "",
                attention->past ? " after " + to_string(attention->past->tokens, size_names) : "",
                attention->weight_steps ? text(" in steps of {}", attention->weight_steps->step) : "");
  }
  if (const auto* sort = node.as<Sort>()) return (sort->descending ? "sort_descending " : "sort ") + operands[0];
  if (const auto* scatter = node.as<Scatter>()) {
    return (scatter->combine ? text("scatter_{} ", name_of(*scatter->combine)) : "scatter ") + join(operands);
  }
  if (node.as<Suppress>() != nullptr) return "suppress " + join(operands);
  if (node.as<Recurrence>() != nullptr) return "recurrence " + join(operands);
  if (node.as<Fourier>() != nullptr) return "fourier " + join(operands);
  return "matmul " + join(operands);
}

}  // namespace

std::string to_string(const Expr& e, Names size_names) {
  // Terms are kept in the order of their hashes, which says nothing to a reader.
  std::vector<std::pair<std::string, int64_t>> terms;
  for (const Term& term : e.terms()) {
    std::vector<std::string> factors;
    factors.reserve(term.factors.size());
    for (const AtomPtr& atom : term.factors) factors.push_back(atom_to_string(*atom, size_names));
    std::ranges::sort(factors);
    terms.emplace_back(join(factors, "*"), term.coefficient);
  }
  std::ranges::sort(terms);
  if (e.constant_term() != 0 || terms.empty()) terms.emplace_back("", e.constant_term());

  std::string sum;
  for (const auto& [factors, coefficient] : terms) {
    const std::string magnitude = std::to_string(coefficient).substr(coefficient < 0 ? 1 : 0);
    if (!sum.empty()) {
      sum += coefficient < 0 ? " - " : " + ";
    } else if (coefficient < 0) {
      sum += "-";
    }
    if (factors.empty() || magnitude != "1") sum += factors.empty() ? magnitude : magnitude + "*";
    sum += factors;
  }
  return sum;
}

std::string to_string(std::span<const Expr> dims, Names size_names) {
  return "[" + join(dims, ", ", [&](const Expr& dim) { return to_string(dim, size_names); }) + "]";
}

std::string to_string(const Body& body, Names operand_names, Names size_names) {
  std::string listing;
  for (int id = 0; id < body.size(); ++id) {
    const std::string value = instruction_to_string(body[id], operand_names, size_names);
    listing += id + 1 == body.size() ? value : text("t{} = {}; ", id, value);
  }
  return listing;
}

std::string to_string(const Graph& graph) {
  std::string listing;
  for (Value value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    listing += text("%{}: {}{} = {}\n", value, name_of(node.dtype), to_string(node.shape, graph.size_names),
                    primitive_to_string(node, graph.size_names));
  }
  return listing + "return " + join(graph.outputs, ", ", [](Value value) { return text("%{}", value); }) + "\n";
}

}  // namespace lw::ir
