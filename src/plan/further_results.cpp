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

// Each of its passes over a row is then in one launch, and sees each element once.
bool keeps_rows(const Kernel& rows) {
  return rows.has(ir::Op::Reduce) && !rows.has(ir::Op::Scan) && !rows.scratch && !rows.is_ragged &&
         rows.columns.constant() > 1 && rows.columns.constant() <= kLongestRow;
}

bool reads_each_once(const Plan& plan, const Kernel& rows, BufferId buffer) {
  const ir::Dims shape{rows.rows, rows.columns};
  const auto is_in_order = [&](const ir::Instruction& in) {
    return in.op != ir::Op::Load || rows.reads[in.target] != buffer ||
           (in.args.empty() && in.index[0] == flatten_index(rows.index(), shape));
  };
  return keeps_rows(rows) && !rows.has(ir::Op::Store) && plan.buffers[buffer].count == product(shape) &&
         std::ranges::all_of(rows.body.instructions, is_in_order);
}

Kernel joined(const Kernel& map, Kernel rows) {
  const std::vector<DType> types = rows.body.operand_types(rows.reads.size());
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

bool only_narrows(const Plan& plan, const Kernel& map, const Kernel& rows) {
  const Buffer& wide = plan.buffers[rows.output];
  const Buffer& narrow = plan.buffers[map.output];
  const auto is_in_order = [&](const ir::Instruction& in) {
    if (in.op != ir::Op::Load) return true;
    if (map.reads[in.target] != rows.output) return plan.buffers[map.reads[in.target]].kind == BufferKind::Constant;
    return in.args.empty() && in.index[0] == map.position;
  };
  return keeps_rows(rows) && fills_output(plan, rows) && wide.kind == BufferKind::Intermediate && !wide.narrowed &&
         !map.works_on_rows() && map.rows == 1 && fills_output(plan, map) && map.reads.size() <= kMostReadsOfAMap &&
         narrow.count == wide.count && size_of(narrow.dtype) < size_of(wide.dtype) &&
         std::ranges::all_of(map.body.instructions, is_in_order);
}

Kernel followed_by(Kernel rows, const Kernel& map) {
  const std::vector<DType> types = map.body.operand_types(map.reads.size());
  ir::BodyBuilder body;
  const ir::Scalar wide = body.inline_body(rows.body, rows.index(), rows.reads);
  const auto load = [&](int operand, const ir::Dims& at, std::optional<ir::Scalar> mask) {
    if (map.reads[operand] == rows.output) return wide;
    return body.load_operand(map.reads[operand], types[operand], at, mask);
  };
  const ir::Scalar narrow = body.inline_body(map.body, ir::Dims{0, rows.position}, load);
  rows.body = body.finish(body.store_operand(rows.output, rows.position, wide, narrow), rows.reads);
  rows.output = map.output;
  return rows;
}

void remove_steps(Plan& plan, const std::vector<bool>& has_moved) {
  size_t position = 0;
  for (Step& step : std::exchange(plan.steps, {})) {
    if (!has_moved[position++]) plan.steps.push_back(std::move(step));
  }
}

bool can_be_prologue(const Plan& plan, const Kernel& rows, const Gemm& gemm) {
  const View& left = gemm.left;
  return !gemm.conv && keeps_rows(rows) && !rows.has(ir::Op::Store) && fills_output(plan, rows) &&
         plan.buffers[rows.output].kind == BufferKind::Intermediate && left.buffer == rows.output && left.offset == 0 &&
         left.shape[2] == rows.rows && left.shape[3] == rows.columns &&
         (left.strides[2] == rows.columns || rows.rows == 1) &&
         evaluate(rows.rows, std::vector<int64_t>(plan.size_names.size(), 1)) <= kMostRowsOfAPrologue;
}

}  // namespace

void find_prologues(Plan& plan) {
  std::vector<int> readers(plan.buffers.size());
  for (const Step& step : plan.steps) {
    for (const BufferId read : step.reads()) ++readers[read];
  }
  for (size_t i = 1; i < plan.steps.size(); ++i) {
    auto* const rows = std::get_if<Kernel>(&plan.steps[i - 1].work);
    auto* const gemm = std::get_if<Gemm>(&plan.steps[i].work);
    if (rows == nullptr) continue;
    rows->is_prologue = gemm != nullptr && readers[rows->output] == 1 && can_be_prologue(plan, *rows, *gemm);
    if (rows->is_prologue) gemm->prologue = *rows;
  }
}

void narrow_beside_rows(Plan& plan) {
  std::vector<Kernel*> writers(plan.buffers.size());
  std::vector<bool> has_moved(plan.steps.size());
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    for (const BufferId written : plan.steps[i].writes()) writers[written] = nullptr;
    auto* const kernel = std::get_if<Kernel>(&plan.steps[i].work);
    if (kernel == nullptr) continue;
    for (const BufferId read : kernel->reads) {
      if (writers[read] == nullptr || !only_narrows(plan, *kernel, *writers[read])) continue;
      Kernel& rows = *std::exchange(writers[read], nullptr);
      rows = followed_by(rows, *kernel);
      has_moved[i] = true;
    }
    if (!has_moved[i]) writers[kernel->output] = kernel;
  }
  remove_steps(plan, has_moved);
}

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
  remove_steps(plan, has_moved);
}

}  // namespace lw::plan
