#include "plan/plan.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ir/body_builder.h"
#include "plan/layout.h"

namespace lw::plan {
namespace {

// Up to these, a GEMM waits for memory, and has the time for all of float32's digits.
constexpr int64_t kMostFewRows = 16;
constexpr int64_t kMostFewColumns = 8;

bool accesses(const Kernel& kernel, ir::Op how, BufferId operand) {
  return std::ranges::any_of(kernel.body.instructions, [&](const ir::Instruction& in) {
    return in.op == how && kernel.reads[in.target] == operand;
  });
}

}  // namespace

bool Gemm::rounds_to_tf32(std::span<const int64_t> sizes) const {
  return allows_tf32 &&
         (conv || (evaluate(shape[2], sizes) > kMostFewRows && evaluate(shape[3], sizes) > kMostFewColumns &&
                   evaluate(left.shape[3], sizes) > ir::kLongestShortK));
}

bool Attention::rounds_to_tf32(std::span<const int64_t> sizes) const {
  return allows_tf32 && evaluate(queries.shape[2], sizes) > kMostFewRows;
}

const ir::Instruction* Attention::mask() const {
  const auto found = std::ranges::find(score.body.instructions, ir::Op::Unmasked, &ir::Instruction::op);
  return found == score.body.instructions.end() ? nullptr : &*found;
}

std::optional<float> Attention::scale() const {
  using ir::Op;
  const ir::Body& body = score.body;
  const ir::Instruction* in = &body.result();
  if (in->op == Op::Select && body[in->args[0]].op == Op::Unmasked) in = &body[in->args[1]];
  double factor = 1;
  while (in->op != Op::Accumulator) {
    if ((in->op != Op::Mul && in->op != Op::Cast) || !is_float(in->type)) return std::nullopt;
    const size_t rest = in->op == Op::Mul && body[in->args[0]].op == Op::Constant ? 1 : 0;
    if (in->op == Op::Mul) {
      const ir::Instruction& other = body[in->args[1 - rest]];
      if (other.op != Op::Constant) return std::nullopt;
      factor *= other.constant.real;
    }
    in = &body[in->args[rest]];
  }
  const auto rounded = static_cast<float>(factor);
  return std::isnormal(rounded) && rounded > 0 ? std::optional(rounded) : std::nullopt;
}

bool Kernel::has(ir::Op op) const { return std::ranges::count(body.instructions, op, &ir::Instruction::op) > 0; }

bool Kernel::stores_to(BufferId operand) const { return accesses(*this, ir::Op::Store, operand); }

std::vector<bool> Kernel::column_values() const {
  const auto is_source = [](const ir::Instruction& in) {
    return in.op == ir::Op::Accumulator || in.op == ir::Op::Scan || in.uses_variable(kColumn);
  };
  return ir::depends_on(body, is_source, false);
}

std::optional<int> Kernel::row_length() const {
  if (!is_ragged || body.result().op != ir::Op::Reduce) return std::nullopt;
  const ir::Instruction& term = body[body.result().args[0]];
  if (term.op != ir::Op::Select || body[term.args[0]].op != ir::Op::Less) return std::nullopt;
  const std::vector<int>& compared = body[term.args[0]].args;
  const bool is_column = body[compared[0]].op == ir::Op::Index && body[compared[0]].index[0] == index()[kColumn];
  const ir::Number identity = identity_of(static_cast<ir::Op>(body.result().target), term.type);
  const bool adds_nothing =
      body[term.args[2]].op == ir::Op::Constant && body[term.args[2]].constant.integer == identity.integer;
  return is_column && adds_nothing && !column_values()[compared[1]] ? std::optional(compared[1]) : std::nullopt;
}

Kernel Kernel::reindexed(const ir::Expr& new_rows, const ir::Expr& new_columns, const ir::Dims& old_index) const {
  Kernel moved{{},      {},        new_rows,         new_columns, output, substitute_variables(position, old_index),
               scratch, is_ragged, sums_for_a_result};
  ir::BodyBuilder builder;
  moved.body = builder.finish(builder.inline_body(body, old_index, reads), moved.reads);
  return moved;
}

const Kernel& Step::kernel() const {
  if (const auto* gemm = std::get_if<Gemm>(&work)) return gemm->epilogue;
  if (const auto* attention = std::get_if<Attention>(&work)) return attention->score;
  return std::get<Kernel>(work);
}

std::vector<BufferId> Step::reads() const {
  std::vector<BufferId> buffers = routine() != nullptr ? routine()->operands : kernel().reads;
  if (routine() != nullptr) {
    if (const auto& prologue = routine()->prologue) std::ranges::copy(prologue->reads, std::back_inserter(buffers));
    return buffers;
  }
  std::erase_if(buffers, [&](BufferId operand) { return !accesses(kernel(), ir::Op::Load, operand); });
  if (const auto* gemm = std::get_if<Gemm>(&work)) {
    buffers.insert(buffers.end(), {gemm->left.buffer, gemm->right.buffer});
    if (gemm->prologue) buffers.insert(buffers.end(), gemm->prologue->reads.begin(), gemm->prologue->reads.end());
    if (const std::optional<Quantization>& packed = gemm->quantization) {
      buffers.push_back(packed->scales);
      if (packed->zeros) buffers.push_back(*packed->zeros);
    }
  } else if (const auto* attention = std::get_if<Attention>(&work)) {
    buffers.insert(buffers.end(), {attention->queries.buffer, attention->keys.buffer, attention->values.buffer});
    if (attention->bounds) buffers.push_back(*attention->bounds);
    if (attention->past) buffers.push_back(attention->past->tables);
  }
  return buffers;
}

BufferId Step::output() const {
  if (routine() != nullptr) return routine()->output;
  const auto* attention = std::get_if<Attention>(&work);
  return attention != nullptr ? attention->output.buffer : kernel().output;
}

std::vector<BufferId> Step::writes() const {
  std::vector<BufferId> buffers{output()};
  if (routine() != nullptr) return buffers;
  std::ranges::copy_if(kernel().reads, std::back_inserter(buffers),
                       [&](BufferId operand) { return operand != output() && kernel().stores_to(operand); });
  return buffers;
}

DType multiplied_type(const Plan& plan, const Gemm& gemm) {
  const bool has_codes = plan.buffers[gemm.right.buffer].dtype == DType::UInt8 && !gemm.quantization;
  return has_codes ? DType::Float8E4M3FN : plan.buffers[gemm.left.buffer].dtype;
}

std::vector<BufferId> Plan::weights() const {
  std::vector<BufferId> found;
  for (const Step& step : steps) {
    std::ranges::copy_if(step.reads(), std::back_inserter(found),
                         [&](BufferId id) { return buffers[id].kind == BufferKind::Constant; });
  }
  std::ranges::sort(found);
  found.erase(std::unique(found.begin(), found.end()), found.end());
  return found;
}

size_t Plan::bytes_of(BufferId buffer, std::span<const int64_t> sizes) const {
  return static_cast<size_t>(evaluate(buffers[buffer].count, sizes)) * size_of(buffers[buffer].dtype);
}

void Plan::forget_constants() {
  setup.clear();
  for (Buffer& buffer : buffers) buffer.contents.reset();
}

std::optional<View> strided_view(BufferId buffer, const ir::Expr& position, const ir::Dims& shape) {
  const std::optional<Affine> affine = as_affine(position, 4);
  if (!affine || (shape[3] != 1 && affine->strides[3] != 1 && product(shape) != 0)) return std::nullopt;
  const ir::Dims& strides = affine->strides;
  if (std::ranges::any_of(strides, [](const ir::Expr& stride) { return estimate(stride) < 0; })) return std::nullopt;
  return View{
      buffer, affine->offset, {shape[0], shape[1], shape[2], shape[3]}, {strides[0], strides[1], strides[2], 1}};
}

bool is_aligned(const Plan& plan, const View& view) {
  const auto unit = static_cast<int64_t>(16 / size_of(plan.buffers[view.buffer].dtype));
  return std::ranges::all_of(std::array{view.offset, view.shape[3], view.strides[0], view.strides[1], view.strides[2]},
                             [&](const ir::Expr& e) { return exact_div(e, unit).has_value(); });
}

bool fills_output(const Plan& plan, const Kernel& kernel) {
  return plan.buffers[kernel.output].count == kernel.rows * kernel.columns &&
         kernel.position == flatten_index(kernel.index(), std::array{kernel.rows, kernel.columns});
}

Kernel separate_epilogue(Kernel epilogue) {
  const ir::Dims shape{epilogue.rows, epilogue.columns};
  const ir::Expr own = flatten_index(epilogue.index(), shape);
  for (ir::Instruction& in : epilogue.body.instructions) {
    if (in.op != ir::Op::Accumulator) continue;
    const ir::Expr position = in.target == 0 ? own : own * 2 + in.target - ir::kFirstOfPair;
    in = {.op = ir::Op::Load, .type = in.type, .index = {position}, .target = static_cast<int>(epilogue.reads.size())};
  }
  epilogue.reads.push_back(std::exchange(epilogue.scratch, std::nullopt).value_or(epilogue.output));
  return epilogue.reindexed(1, product(shape), unflatten_index(ir::Expr::variable(kColumn, product(shape)), shape));
}

}  // namespace lw::plan
