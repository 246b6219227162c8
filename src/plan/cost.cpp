#include "plan/cost.h"

#include <algorithm>
#include <cmath>

namespace lw::plan {
namespace {

class CostCounter {
 public:
  CostCounter(const Plan& plan, const Sizes& sizes, std::span<const Tensor> tables)
      : plan_(plan), sizes_(sizes), tables_(tables) {}

  Cost operator()(const Kernel& kernel) {
    constexpr double kUsualRaggedRow = 16;
    count_body(kernel, kernel.row_length() ? std::min(size(kernel.columns), kUsualRaggedRow) : size(kernel.columns));
    touch(kernel.output, size(kernel.rows) * (kernel.stores_once_a_row() ? 1 : size(kernel.columns)));
    return cost_;
  }

  Cost operator()(const Gemm& gemm) {
    const auto& right = gemm.right.shape;
    const double k_size = size(right[3]) * (gemm.conv ? size(right[1]) * size(right[2]) : 1);
    cost_.flops += 2 * count(gemm.shape) * k_size;
    for (const View* view : {&gemm.left, &gemm.right}) touch(view->buffer, count(view->shape));
    if (gemm.quantization) touch(gemm.quantization->scales, count(right));
    return (*this)(gemm.epilogue);
  }

  Cost operator()(const Attention& attention) {
    const double keys = attention.bounds ? packed_scores(*attention.bounds) / size(attention.queries.shape[2])
                                         : keys_in_band(attention);
    cost_.flops += 2 * keys * (count(attention.queries.shape) + count(attention.output.shape));
    for (const View* view : {&attention.queries, &attention.keys, &attention.values, &attention.output}) {
      touch(view->buffer, count(view->shape));
    }
    count_body(attention.score, keys);
    return cost_;
  }

  Cost operator()(const Routine& routine) {
    for (size_t i = 0; i < routine.operands.size(); ++i) touch(routine.operands[i], count(routine.shapes[i]));
    touch(routine.output, count(routine.shape));
    if (std::holds_alternative<ir::DoubleMatMul>(routine.kind))
      cost_.flops += 2 * count(routine.shapes[0]) * size(routine.shape[2]);
    if (std::holds_alternative<ir::Recurrence>(routine.kind))
      cost_.flops += 2 * count(routine.shapes[0]) * size(routine.shape[3]);
    return cost_;
  }

 private:
  double size(const ir::Expr& e) const { return static_cast<double>(evaluate(e, sizes_)); }

  double count(std::span<const ir::Expr> shape) const {
    double elements = 1;
    for (const ir::Expr& e : shape) elements *= size(e);
    return elements;
  }

  // For each query, on average.
  double keys_in_band(const Attention& attention) const {
    const ir::Instruction* mask = attention.mask();
    if (mask == nullptr) return size(attention.score.columns);
    const double keys = size(attention.score.columns);
    const double first = size(mask->index[0]);
    const double end = size(mask->index[1]) + 1;
    const int64_t queries = evaluate(attention.queries.shape[2], sizes_);
    double scores = 0;
    for (int64_t query = 0; query < queries; ++query) {
      const auto own = static_cast<double>(query);
      scores += std::max(std::min(own + end, keys) - std::max(own + first, 0.0), 0.0);
    }
    return scores / static_cast<double>(std::max<int64_t>(queries, 1));
  }

  // Each token attends to its own sequence alone.
  double packed_scores(BufferId table) const {
    const std::span<const Port> ports = std::span(plan_.inputs).last(tables_.size());
    const Tensor& given = tables_[std::ranges::find(ports, table, &Port::buffer) - ports.begin()];
    const std::span bounds(static_cast<const int32_t*>(given.data), given.count());
    double scores = 0;
    for (size_t i = 1; i < bounds.size(); ++i) scores += std::pow(bounds[i] - bounds[i - 1], 2);
    return scores;
  }

  // A broadcast reads no more than its buffer, and a gather only a part of it.
  void touch(BufferId id, double elements) {
    const Buffer& buffer = plan_.buffers[id];
    cost_.bytes += std::min(elements, size(buffer.count)) * static_cast<double>(size_of(buffer.dtype));
  }

  void count_body(const Kernel& kernel, double columns) {
    using ir::Op;
    const std::vector<bool> is_per_column = kernel.column_values();
    std::vector<double> loads(kernel.reads.size());
    for (int i = 0; i < kernel.body.size(); ++i) {
      const ir::Instruction& in = kernel.body[i];
      const bool combines = in.op == Op::Reduce || in.op == Op::Scan;
      const double times = size(kernel.rows) * (is_per_column[i] || combines ? columns : 1);
      if (in.op == Op::Load || in.op == Op::Store) loads[in.target] += times;
      if (combines || is_arithmetic(in.op)) cost_.flops += times;
    }
    for (size_t i = 0; i < loads.size(); ++i) touch(kernel.reads[i], loads[i]);
  }

  const Plan& plan_;
  const Sizes& sizes_;
  std::span<const Tensor> tables_;
  Cost cost_;
};

}  // namespace

Cost cost_of(const Plan& plan, const Step& step, const Sizes& sizes, std::span<const Tensor> tables) {
  return std::visit(CostCounter(plan, sizes, tables), step.work);
}

}  // namespace lw::plan
