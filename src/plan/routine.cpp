#include "plan/routine.h"

namespace lw::plan {

Routine routine_of(const ir::Graph& graph, const ir::Node& node) {
  Routine routine{.kind = ir::Suppress{}, .shape = node.shape};
  if (const auto* sort = node.as<ir::Sort>()) routine.kind = *sort;
  if (const auto* scatter = node.as<ir::Scatter>()) routine.kind = *scatter;
  for (const ir::Value operand : node.operands) routine.shapes.push_back(graph[operand].shape);
  return routine;
}

Buffer scratch_for(const Routine& routine, DType type) {
  const ir::Expr& rows = routine.shape[0];
  if (std::holds_alternative<ir::Sort>(routine.kind)) {
    // Two copies of what the tiles keep. An entry is a key and a position.
    const ir::Expr& n = routine.shapes[0][1];
    const ir::Expr kept = less(kSortTile, n) * min(n, ceil_div(n, kSortTile) * routine.shape[1]);
    return {.dtype = DType::UInt64, .count = 2 * rows * kept * (size_of(type) == 8 ? 2 : 1)};
  }
  if (const auto* scatter = std::get_if<ir::Scatter>(&routine.kind)) {
    // The last update of each target.
    return {.dtype = DType::Int32, .count = scatter->combine ? 0 : rows * routine.shape[1]};
  }
  // The boxes that are kept.
  return {.dtype = DType::Float32, .count = 4 * product(routine.shape)};
}

std::string name_of(const Routine& routine) {
  if (const auto* sort = std::get_if<ir::Sort>(&routine.kind)) return sort->descending ? "sort_descending" : "sort";
  if (const auto* scatter = std::get_if<ir::Scatter>(&routine.kind)) {
    return scatter->combine ? text("scatter_{}", name_of(*scatter->combine)) : "scatter";
  }
  return "suppress";
}

}  // namespace lw::plan
