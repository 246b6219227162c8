#include "plan/routine.h"

namespace lw::plan {

Routine routine_of(const ir::Graph& graph, const ir::Node& node) {
  Routine routine{.kind = ir::Suppress{}, .shape = node.shape};
  if (const auto* sort = node.as<ir::Sort>()) routine.kind = *sort;
  if (const auto* scatter = node.as<ir::Scatter>()) routine.kind = *scatter;
  if (const auto* recurrence = node.as<ir::Recurrence>()) routine.kind = *recurrence;
  if (node.as<ir::Fourier>() != nullptr) routine.kind = ir::Fourier();
  if (node.as<ir::DoubleMatMul>() != nullptr) routine.kind = ir::DoubleMatMul();
  for (const ir::Value operand : node.operands) routine.shapes.push_back(graph[operand].shape);
  return routine;
}

ir::Expr sorts_by_radix(const Routine& sort) {
  constexpr int64_t kMostToMerge = int64_t{1} << 17U;
  constexpr int64_t kMostKeptByMerging = 512;
  const ir::Expr& n = sort.shapes[0][1];
  return less(kSortTile, n) * less(kMostToMerge, sort.shape[0] * n) * less(kMostKeptByMerging, sort.shape[1]);
}

ir::Expr suppresses_in_stretches(const Routine& suppress) {
  return less(kSuppressStretch, min(suppress.shapes[1][2], suppress.shape[2]));
}

Buffer scratch_for(const Routine& routine, DType type) {
  const ir::Expr& rows = routine.shape[0];
  if (std::holds_alternative<ir::Sort>(routine.kind)) {
    // Two copies of what the tiles keep. An entry is a key and a position.
    const ir::Expr& n = routine.shapes[0][1];
    const ir::Expr kept = less(kSortTile, n) * min(n, ceil_div(n, kSortTile) * routine.shape[1]);
    const int64_t words = size_of(type) == 8 ? 2 : 1;
    // Or two of all entries, and an int32 for each of 256 digits in each tile and in the row.
    const ir::Expr for_radix = 2 * n * words + 128 * (ceil_div(n, kSortTile) + 1);
    return {.dtype = DType::UInt64, .count = rows * choose(sorts_by_radix(routine), for_radix, 2 * kept * words)};
  }
  if (const auto* scatter = std::get_if<ir::Scatter>(&routine.kind)) {
    // The last update of each target.
    return {.dtype = DType::Int32, .count = scatter->combine ? 0 : rows * routine.shape[1]};
  }
  if (std::holds_alternative<ir::Recurrence>(routine.kind)) {
    // Two phases of the hidden state, for rows that are rounded up to whole teams. A word carries 32 bits of it.
    const auto words = static_cast<int64_t>(size_of(type) / sizeof(float));
    return {.dtype = DType::UInt64,
            .count = 2 * (2 * routine.shapes[1][0] + 8) * routine.shape[2] * routine.shape[3] * words};
  }
  if (!std::holds_alternative<ir::Suppress>(routine.kind)) return {.count = 0};
  // The boxes that are kept, and each list's progress.
  const ir::Expr progress = suppresses_in_stretches(routine) * rows * routine.shape[1] * (1 + kSuppressStretch);
  return {.dtype = DType::Float32, .count = 4 * product(routine.shape) + progress};
}

std::string name_of(const Routine& routine) {
  if (const auto* sort = std::get_if<ir::Sort>(&routine.kind)) return sort->descending ? "sort_descending" : "sort";
  if (const auto* scatter = std::get_if<ir::Scatter>(&routine.kind)) {
    return scatter->combine ? text("scatter_{}", name_of(*scatter->combine)) : "scatter";
  }
  if (const auto* recurrence = std::get_if<ir::Recurrence>(&routine.kind)) {
    if (recurrence->cell == ir::Cell::Plain) return "rnn";
    return recurrence->is_lstm() ? "lstm" : "gru";
  }
  if (std::holds_alternative<ir::DoubleMatMul>(routine.kind)) return "matmul";
  return std::holds_alternative<ir::Fourier>(routine.kind) ? "fft" : "suppress";
}

}  // namespace lw::plan
