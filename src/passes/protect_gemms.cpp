#include <algorithm>

#include "base/half.h"
#include "ir/block_weights.h"
#include "passes/magnitudes.h"
#include "passes/passes.h"
#include "passes/sensitivity.h"

namespace lw::passes {
namespace {

using ir::LeastPrecision;
using ir::Node;
using ir::Op;
using ir::Value;

// A router's or a codebook's weights. Without tensor cores, larger ones would take much of a model's time.
constexpr int64_t kMostRankingWeights = 1 << 18;

std::optional<int64_t> inner_length(const ir::Graph& graph, const Node& node) {
  if (node.as<ir::Attention>() != nullptr) return std::nullopt;
  const ir::Dims& right = graph[node.operands[1]].shape;
  return (node.as<ir::Conv>() != nullptr ? right[1] * right[2] * right[3] : right[3]).constant();
}

bool is_small(const ir::Graph& graph, const Node& node) {
  const std::optional<int64_t> k = inner_length(graph, node);
  return k && node.shape[3].constant().value_or(INT64_MAX) <= kMostRankingWeights / std::max<int64_t>(*k, 1);
}

bool has_short_k(const ir::Graph& graph, const Node& node) {
  return inner_length(graph, node).value_or(INT64_MAX) <= ir::kLongestShortK;
}

// As points and boxes have. A plan does not round so narrow a matmul to TF32.
bool has_few_columns(const Node& node) {
  constexpr int64_t kMostCoordinates = 4;
  return node.as<ir::MatMul>() != nullptr && node.shape[3].constant().value_or(INT64_MAX) <= kMostCoordinates;
}

// A filter bank over a raw signal, which is how exporters write an STFT.
bool filters_a_signal(const ir::Graph& graph, const Node& node) {
  if (node.as<ir::Conv>() == nullptr) return false;
  const ir::Dims& signal = graph[node.operands[0]].shape;
  return signal[3] == 1 && (signal[1] == 1 || signal[2] == 1);
}

bool only_scales_and_moves(const ir::Body& body) {
  return std::ranges::all_of(body.instructions, [](const ir::Instruction& in) {
    const bool is_transcendental = in.op > Op::Sqrt && in.op < Op::IsNan;
    return !is_transcendental && in.op != Op::CheckedIndex && in.op != Op::Round;
  });
}

class Protector {
 public:
  Protector(const ir::Graph& graph, Precision precision)
      : graph_(graph),
        is_constant_(ir::find_constants(graph)),
        uses_(find_sensitivities(graph)),
        is_exact_(graph.size()),
        fits_half_(graph.size(), true) {
    if (precision == Precision::Fp16) measure_weights();
  }

  // For each value in turn.
  LeastPrecision visit(Value value) {
    const Node& node = graph_[value];
    if (node.main_operand_count() == 0 || node.dtype != DType::Float32) {
      is_exact_[value] = keeps_exact_values(node);
      return LeastPrecision::Half;
    }
    const Sensitivity& use = uses_[value];
    const auto operands = std::span(node.operands).first(node.main_operand_count());
    const auto any_operand = [&](const std::vector<bool>& has, bool wanted) {
      return std::ranges::any_of(operands, [&](Value operand) { return has[operand] == wanted; });
    };
    const bool makes_spectrum =
        node.least_precision() == LeastPrecision::Float32 || (use.is_spectrum && !use.is_activation);
    is_exact_[value] = makes_spectrum;
    const bool makes_indices = use.is_coordinate || (use.is_ranked && is_small(graph_, node));
    if (makes_spectrum || makes_indices || (use.is_angle && !use.is_activation) || any_operand(is_exact_, true) ||
        has_short_k(graph_, node) || filters_a_signal(graph_, node)) {
      return LeastPrecision::Float32;
    }
    // Nothing watches the range of weights that are widened in registers, and a past lies in the model's own type.
    const auto* attention = node.as<ir::Attention>();
    const bool needs_range = (use.is_divisor && !use.is_activation) || any_operand(fits_half_, false) ||
                             block_weights_of(graph_, node, is_constant_) || (attention != nullptr && attention->past);
    return needs_range || has_few_columns(node) ? LeastPrecision::Tf32 : LeastPrecision::Half;
  }

 private:
  void measure_weights() {
    std::vector<bool> is_weight(graph_.size());
    for (const Node& node : graph_.nodes) {
      for (int i = 0; node.dtype == DType::Float32 && i < node.main_operand_count(); ++i)
        is_weight[node.operands[i]] = is_constant_[node.operands[i]];
    }
    const std::vector<double> bounds = bound_magnitudes(graph_, is_weight);
    for (Value value = 0; value < graph_.size(); ++value) {
      const double bound = bounds[value];
      fits_half_[value] = !is_weight[value] || bound == 0 || (bound >= Half::kLeastNormal && bound <= Half::kLargest);
    }
  }

  // Whole numbers come from inputs, positions and sorts. Those of quantised layers are activations.
  bool keeps_exact_values(const Node& node) const {
    if (size_of(node.dtype) == 1 || node.main_operand_count() > 0) return false;
    if (node.dtype == DType::Float64) return true;
    if (node.operands.empty() || node.is_routine()) return !is_float(node.dtype);
    const auto* map = node.as<ir::Map>();
    const auto is_exact = [&](Value operand) { return is_exact_[operand] && !is_constant_[operand]; };
    const auto is_harmless = [&](Value operand) { return is_exact_[operand] || is_constant_[operand]; };
    return (map == nullptr || only_scales_and_moves(map->body)) && std::ranges::any_of(node.operands, is_exact) &&
           std::ranges::all_of(node.operands, is_harmless);
  }

  const ir::Graph& graph_;
  std::vector<bool> is_constant_;
  std::vector<Sensitivity> uses_;
  std::vector<bool> is_exact_;  // a spectrum, whole numbers or float64, perhaps scaled
  std::vector<bool> fits_half_;
};

}  // namespace

ir::Graph protect_gemms(ir::Graph graph, Precision precision) {
  Protector protector(graph, precision);
  for (Value value = 0; value < graph.size(); ++value) {
    const LeastPrecision least = protector.visit(value);
    const auto set = [&](auto& primitive) {
      if constexpr (requires { primitive.least_precision; }) primitive.least_precision = least;
    };
    std::visit(set, graph.nodes[value].primitive);
  }
  return graph;
}

}  // namespace lw::passes
