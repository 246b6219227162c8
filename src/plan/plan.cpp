#include "plan/plan.h"

#include <algorithm>

#include "ir/body_builder.h"

namespace lw::plan {
namespace {

// Up to these, a GEMM waits for memory, and has the time for all of float32's digits.
constexpr int64_t kMostFewRows = 16;
constexpr int64_t kMostFewColumns = 8;

}  // namespace

bool Gemm::rounds_to_tf32(std::span<const int64_t> sizes) const {
  return allows_tf32 &&
         (conv || (evaluate(shape[2], sizes) > kMostFewRows && evaluate(shape[3], sizes) > kMostFewColumns &&
                   evaluate(left.shape[3], sizes) > ir::kLongestShortK));
}

bool Attention::rounds_to_tf32(std::span<const int64_t> sizes) const {
  return allows_tf32 && evaluate(queries.shape[2], sizes) > kMostFewRows;
}

bool Kernel::has(ir::Op op) const { return std::ranges::count(body.instructions, op, &ir::Instruction::op) > 0; }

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
  Kernel moved{{}, {}, new_rows, new_columns, output, substitute_variables(position, old_index), partials, is_ragged};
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
  if (routine() != nullptr) return routine()->operands;
  std::vector<BufferId> buffers = kernel().reads;
  if (const auto* gemm = std::get_if<Gemm>(&work)) {
    buffers.insert(buffers.end(), {gemm->left.buffer, gemm->right.buffer});
  } else if (const auto* attention = std::get_if<Attention>(&work)) {
    buffers.insert(buffers.end(), {attention->queries.buffer, attention->keys.buffer, attention->values.buffer});
    if (attention->bounds) buffers.push_back(*attention->bounds);
  }
  return buffers;
}

BufferId Step::output() const {
  if (routine() != nullptr) return routine()->output;
  const auto* attention = std::get_if<Attention>(&work);
  return attention != nullptr ? attention->output.buffer : kernel().output;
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

bool is_aligned(const Plan& plan, const View& view) {
  const auto unit = static_cast<int64_t>(16 / size_of(plan.buffers[view.buffer].dtype));
  return std::ranges::all_of(std::array{view.offset, view.shape[3], view.strides[0], view.strides[1], view.strides[2]},
                             [&](const ir::Expr& e) { return exact_div(e, unit).has_value(); });
}

Kernel in_place_epilogue(const Kernel& epilogue) {
  Kernel kernel{.rows = 1, .columns = epilogue.rows * epilogue.columns, .output = epilogue.output};
  kernel.position = kernel.index()[kColumn];
  const auto accumulator = std::ranges::find(epilogue.body.instructions, ir::Op::Accumulator, &ir::Instruction::op);
  const DType type = accumulator == epilogue.body.instructions.end() ? DType::Float32 : accumulator->type;

  ir::BodyBuilder body;
  const ir::Dims index = ir::unflatten_index(kernel.position, std::array{epilogue.rows, epilogue.columns});
  const ir::Scalar gemm = body.load_operand(kernel.output, type, {kernel.position});
  kernel.body = body.finish(body.inline_body(epilogue.body, index, epilogue.reads, gemm), kernel.reads);
  return kernel;
}

}  // namespace lw::plan
