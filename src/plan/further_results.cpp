#include "plan/further_results.h"

#include <algorithm>
#include <set>
#include <utility>

#include "ir/body_builder.h"
#include "plan/access_order.h"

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

// The instruction whose value the kernel puts into all of the buffer, in the order of its own elements.
std::optional<int> value_filling(const Plan& plan, const Kernel& kernel, BufferId buffer) {
  if (!fills_output(plan, kernel) || plan.buffers[buffer].count != plan.buffers[kernel.output].count)
    return std::nullopt;
  if (buffer == kernel.output) return kernel.body.size() - 1;
  const auto store = std::ranges::find_if(kernel.body.instructions, [&](const ir::Instruction& in) {
    return in.op == ir::Op::Store && kernel.reads[in.target] == buffer && in.index[0] == kernel.position;
  });
  return store == kernel.body.instructions.end() ? std::nullopt : std::optional(store->args[0]);
}

bool only_narrows(const Plan& plan, const Kernel& map, BufferId buffer) {
  const Buffer& wide = plan.buffers[buffer];
  const Buffer& narrow = plan.buffers[map.output];
  const auto is_in_order = [&](const ir::Instruction& in) {
    if (in.op != ir::Op::Load) return true;
    if (map.reads[in.target] != buffer) return plan.buffers[map.reads[in.target]].kind == BufferKind::Constant;
    return in.args.empty() && in.index[0] == map.position;
  };
  return wide.kind == BufferKind::Intermediate && !wide.narrowed && !map.works_on_rows() && map.rows == 1 &&
         fills_output(plan, map) && map.reads.size() <= kMostReadsOfAMap && narrow.count == wide.count &&
         (ir::is_byte(narrow.dtype) || size_of(narrow.dtype) < size_of(wide.dtype)) &&
         std::ranges::all_of(map.body.instructions, is_in_order);
}

// The kernel of a step that could also store a narrow form of its results.
Kernel* host_of(const Plan& plan, Step& step, const Buffer& narrow) {
  constexpr int kMostStores = 3;
  Kernel* kernel = std::get_if<Kernel>(&step.work);
  if (auto* const gemm = std::get_if<Gemm>(&step.work); gemm != nullptr && ir::is_byte(narrow.dtype)) {
    kernel = gemm->epilogue.sums_for_a_result == 1 ? &gemm->epilogue : nullptr;
  } else if (kernel != nullptr && !keeps_rows(*kernel)) {
    return nullptr;
  }
  const bool has_room =
      kernel != nullptr && !plan.buffers[kernel->output].narrowed &&
      std::ranges::count(kernel->body.instructions, ir::Op::Store, &ir::Instruction::op) < kMostStores;
  return has_room ? kernel : nullptr;
}

// `map` reads `buffer`, which has the kernel's instruction `id`.
Kernel followed_by(Kernel kernel, const Kernel& map, BufferId buffer, int id) {
  const std::vector<DType> types = map.body.operand_types(map.reads.size());
  ir::BodyBuilder body;
  const ir::Scalar result = body.inline_body(kernel.body, kernel.index(), kernel.reads);
  const ir::Scalar wide = body.inline_body(kernel.body.up_to(id), kernel.index(), kernel.reads);
  const auto load = [&](int operand, const ir::Dims& at, std::optional<ir::Scalar> mask) {
    return map.reads[operand] == buffer ? wide : body.load_operand(map.reads[operand], types[operand], at, mask);
  };
  const ir::Scalar narrow = body.inline_body(map.body, ir::Dims{0, kernel.position}, load);
  kernel.body = body.finish(body.store_operand(kernel.output, kernel.position, result, narrow), kernel.reads);
  kernel.output = map.output;
  return kernel;
}

void drop_unread_stores(const Plan& plan, Kernel& kernel, const std::vector<bool>& is_read) {
  ir::BodyBuilder body;
  const auto value_of = [&](int id) {
    while (kernel.body[id].op == ir::Op::Store) id = kernel.body[id].args[1];
    return id;
  };
  ir::Body plain = kernel.body;
  for (ir::Instruction& in : plain.instructions) std::ranges::transform(in.args, in.args.begin(), value_of);
  const auto copied = [&](int id) { return body.inline_body(plain.up_to(id), kernel.index(), kernel.reads); };
  ir::Scalar result = copied(value_of(plain.size() - 1));
  for (const ir::Instruction& in : plain.instructions) {
    if (in.op != ir::Op::Store) continue;
    const BufferId buffer = kernel.reads[in.target];
    if (is_read[buffer] || plan.buffers[buffer].kind != BufferKind::Intermediate)
      result = body.store_operand(buffer, in.index[0], copied(in.args[0]), result);
  }
  kernel.body = body.finish(result, kernel.reads);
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

bool can_be_prologue(const Plan& plan, const Kernel& map, const Routine& routine) {
  const auto* scatter = std::get_if<ir::Scatter>(&routine.kind);
  return scatter != nullptr && scatter->combine && !scatter->is_ordered && map.output == routine.operands[2] &&
         can_move(plan, map) && map.rows == 1 && !map.has(ir::Op::Store) && map.columns == product(routine.shapes[2]) &&
         !as_transposition(plan, map);
}

// Moves the map that makes a scatter's updates, and nothing else, to just before it.
void find_prologues_of_scatters(Plan& plan, const std::vector<int>& readers) {
  for (auto step = plan.steps.begin(); step != plan.steps.end(); ++step) {
    auto* const routine = std::get_if<Routine>(&step->work);
    const auto makes_updates = [&](const Step& earlier) {
      const auto* const map = std::get_if<Kernel>(&earlier.work);
      return map != nullptr && readers[map->output] == 1 && can_be_prologue(plan, *map, *routine);
    };
    const auto map = routine != nullptr ? std::find_if(plan.steps.begin(), step, makes_updates) : step;
    if (map == step) continue;
    routine->prologue = map->kernel();
    std::rotate(map, map + 1, step);
  }
}

}  // namespace

void find_prologues(Plan& plan) {
  std::vector<int> readers(plan.buffers.size());
  for (Step& step : plan.steps) {
    if (auto* const gemm = std::get_if<Gemm>(&step.work)) gemm->prologue.reset();
    if (auto* const routine = std::get_if<Routine>(&step.work)) routine->prologue.reset();
    for (const BufferId read : step.reads()) ++readers[read];
  }
  find_prologues_of_scatters(plan, readers);
  for (size_t i = 1; i < plan.steps.size(); ++i) {
    auto* const rows = std::get_if<Kernel>(&plan.steps[i - 1].work);
    auto* const gemm = std::get_if<Gemm>(&plan.steps[i].work);
    if (rows == nullptr) continue;
    rows->is_prologue = gemm != nullptr && readers[rows->output] == 1 && can_be_prologue(plan, *rows, *gemm);
    if (rows->is_prologue) gemm->prologue = *rows;
  }
}

void narrow_beside_results(Plan& plan) {
  std::vector<Step*> writers(plan.buffers.size());
  std::vector<bool> has_moved(plan.steps.size());
  std::vector<bool> is_read(plan.buffers.size());
  std::set<Kernel*> hosts;
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    Step* writer = &plan.steps[i];
    const auto* const map = std::get_if<Kernel>(&writer->work);
    for (const BufferId read : map != nullptr ? map->reads : std::vector<BufferId>()) {
      if (writers[read] == nullptr || !only_narrows(plan, *map, read)) continue;
      Kernel* const host = host_of(plan, *writers[read], plan.buffers[map->output]);
      const std::optional<int> value = host != nullptr ? value_filling(plan, *host, read) : std::nullopt;
      if (!value) continue;
      *host = followed_by(*host, *map, read, *value);
      hosts.insert(host);
      writer = writers[read];
      has_moved[i] = true;
    }
    for (const BufferId written : plan.steps[i].writes()) writers[written] = writer;
    for (const BufferId read : plan.steps[i].reads()) is_read[read] = is_read[read] || !has_moved[i];
  }
  for (Kernel* const host : hosts) drop_unread_stores(plan, *host, is_read);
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
