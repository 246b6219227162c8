#include "passes/magnitudes.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/evictable.h"
#include "base/parallel.h"
#include "ir/arithmetic.h"

namespace lw::passes {
namespace {

using ir::Op;

constexpr double kUnbounded = std::numeric_limits<double>::infinity();

double magnitude_of(ir::Number number, DType type) {
  return std::abs(is_float(type) ? number.real : static_cast<double>(number.integer));
}

// As integers, the bits of magnitudes keep their order, with NaN on top. Blocks of a fixed length are vectorised.
float largest_float(const std::byte* data, int64_t count) {
  constexpr int64_t kBlock = 256;
  int32_t largest = 0;
  for (int64_t first = 0; first < count; first += kBlock) {
    std::array<int32_t, kBlock> bits{};
    std::memcpy(bits.data(), data + first * sizeof(float), std::min(kBlock, count - first) * sizeof(float));
    for (const int32_t word : bits) largest = std::max(largest, word & INT32_MAX);
  }
  return std::bit_cast<float>(largest);
}

double largest_element(const Tensor& tensor) {
  if (tensor.dtype == DType::Float32) return largest_float(static_cast<const std::byte*>(tensor.data), tensor.count());
  double largest = 0;
  for (int64_t i = 0; i < tensor.count(); ++i)
    largest = std::max(largest, magnitude_of(ir::load_element(tensor.data, tensor.dtype, i), tensor.dtype));
  return largest;
}

double bound_of_constant(const Tensor& tensor) {
  const std::shared_ptr<Evictable> constant = Evictable::of(tensor);
  if (!constant) return largest_element(tensor);
  if (constant->largest_magnitude < 0) constant->largest_magnitude = largest_element(resident(tensor));
  return constant->largest_magnitude;
}

double bound_of_map(const ir::Body& body, std::span<const ir::Value> operands, const std::vector<double>& of_values) {
  std::vector<double> bounds;
  const auto bound_of = [&](const ir::Instruction& in) {
    const auto arg = [&](size_t i) { return bounds[in.args[i]]; };
    if (in.type == DType::Bool) return 1.0;
    switch (in.op) {
      case Op::Constant: return magnitude_of(in.constant, in.type);
      case Op::Load: return of_values[operands[in.target]];
      case Op::Cast:
      case Op::Neg:
      case Op::Abs: return arg(0);
      case Op::Select: return std::max(arg(1), arg(2));
      case Op::Min:
      case Op::Max: return std::max(arg(0), arg(1));
      case Op::Add:
      case Op::Sub: return arg(0) + arg(1);
      case Op::Mul: return arg(0) * arg(1);
      case Op::Div: return body[in.args[1]].op == Op::Constant ? arg(0) / arg(1) : kUnbounded;
      case Op::Sin:
      case Op::Cos:
      case Op::Tanh:
      case Op::Sigmoid: return 1.0;
      default: return kUnbounded;
    }
  };
  for (const ir::Instruction& in : body.instructions) {
    const double bound = bound_of(in);
    bounds.push_back(std::isnan(bound) ? kUnbounded : bound);
  }
  return bounds.back();
}

}  // namespace

std::vector<double> bound_magnitudes(const ir::Graph& graph, std::vector<bool> wanted) {
  std::vector<ir::Value> weights;
  for (ir::Value value = graph.size() - 1; value >= 0; --value) {
    if (!wanted[value]) continue;
    if (graph[value].as<ir::Constant>() != nullptr) weights.push_back(value);
    for (const ir::Value operand : graph[value].operands) wanted[operand] = true;
  }
  std::vector<double> bounds(graph.size(), kUnbounded);
  parallel_for(weights.size(),
               [&](size_t i) { bounds[weights[i]] = bound_of_constant(graph[weights[i]].as<ir::Constant>()->tensor); });
  for (ir::Value value = 0; value < graph.size(); ++value) {
    const auto* map = graph[value].as<ir::Map>();
    if (wanted[value] && map != nullptr) bounds[value] = bound_of_map(map->body, graph[value].operands, bounds);
  }
  return bounds;
}

}  // namespace lw::passes
