#include "plan/further_results.h"

#include <algorithm>

#include "ir/body_builder.h"

namespace lw::plan {
namespace {

// Beyond these, a row does not stay in registers, and would be computed again for each reduction.
constexpr int64_t kLongestRow = 8192;
constexpr size_t kMostReadsOfAMap = 8;

// A kernel watches one buffer for overflow.
bool can_move(const Plan& plan, const Kernel& map) {
  const Buffer& output = plan.buffers[map.output];
  return !map.works_on_rows() && fills_output(plan, map) && !output.may_overflow() &&
         output.kind == BufferKind::Intermediate && map.reads.size() <= kMostReadsOfAMap;
}

bool reads_each_once(const Plan& plan, const Kernel& rows, BufferId buffer) {
  const ir::Dims shape{rows.rows, rows.columns};
  const auto is_in_order = [&](const ir::Instruction& in) {
    return in.op != ir::Op::Load || rows.reads[in.target] != buffer ||
           (in.args.empty() && in.index[0] == flatten_index(rows.index(), shape));
  };
  return rows.has(ir::Op::Reduce) && !rows.has(ir::Op::Scan) && !rows.has(ir::Op::Store) && !rows.scratch &&
         !rows.is_ragged && rows.columns.constant() > 1 && rows.columns.constant() <= kLongestRow &&
         plan.buffers[buffer].count == product(shape) && std::ranges::all_of(rows.body.instructions, is_in_order);
}

Kernel joined(const Kernel& map, Kernel rows) {
  std::vector<DType> types(rows.reads.size());
  for (const ir::Instruction& in : rows.body.instructions) {
    if (in.op == ir::Op::Load) types[in.target] = in.type;
  }
  ir::BodyBuilder body;
  const auto load = [&](int operand, const ir::Dims& at, std::optional<ir::Scalar> mask) {
    if (rows.reads[operand] != map.output) return body.load_operand(rows.reads[operand], types[operand], at, mask);
    const ir::Scalar value = body.inline_body(map.body, ir::Dims{0, at[0]}, map.reads);
    return body.store_operand(map.output, at[0], value, value);
  };
  const ir::Scalar result = body.inline_body(rows.body, rows.index(), load);
  rows.body = body.finish(result, rows.reads);
  return rows;
}

}  // namespace

void store_maps_beside_rows(Plan& plan) {
  std::vector<std::optional<size_t>> unread_maps(plan.buffers.size());
  std::vector<bool> has_moved(plan.steps.size());
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    auto* const kernel = std::get_if<Kernel>(&plan.steps[i].work);
    for (const BufferId read : plan.steps[i].reads()) {
      const std::optional<size_t> map = std::exchange(unread_maps[read], std::nullopt);
      if (!map || kernel == nullptr || !reads_each_once(plan, *kernel, read)) continue;
      *kernel = joined(plan.steps[*map].kernel(), *kernel);
      has_moved[*map] = true;
    }
    if (kernel != nullptr && can_move(plan, *kernel)) unread_maps[kernel->output] = i;
  }
  size_t position = 0;
  for (Step& step : std::exchange(plan.steps, {})) {
    if (!has_moved[position++]) plan.steps.push_back(std::move(step));
  }
}

}  // namespace lw::plan
