#include "plan/describe.h"

#include <algorithm>

#include "plan/routine.h"

namespace lw::plan {
namespace {

using ir::Op;

// The arithmetic of a body, in order, without its loads and index arithmetic.
std::string operations_of(const Kernel& kernel) {
  std::vector<std::string> names;
  for (const ir::Instruction& in : kernel.body.instructions) {
    if (in.op == Op::Reduce || in.op == Op::Scan) {
      names.push_back(text("{}_{}", name_of(in.op), name_of(static_cast<Op>(in.target))));
    } else if (in.op == Op::CheckedIndex) {
      names.emplace_back("gather");
    } else if (in.op == Op::Cast || in.op == Op::Store || is_arithmetic(in.op)) {
      names.emplace_back(name_of(in.op));
    }
  }
  return join(names, " ");
}

std::string listing_of(const Plan& plan, const Kernel& kernel) {
  std::vector<std::string> names;
  names.reserve(kernel.reads.size());
  for (const BufferId read : kernel.reads) names.push_back(text("b{}", read));
  return to_string(kernel.body, names, plan.size_names);
}

std::string describe_batching(const Plan& plan) {
  const Batching& batching = plan.batching;
  std::string merging = "Requests are batched along their first axis, whose rows are independent.";
  if (batching.kind == Batching::Kind::None) merging = text("Requests are not batched: {}.", batching.obstacle);
  if (batching.kind == Batching::Kind::Stacked) merging = "Requests of equal shapes are batched along a new axis.";
  if (plan.packed) merging += "\nRequests of different lengths are packed into one batch.";
  if (batching.rows.holds()) return merging + "\nA request that is too large for the budget is split.\n";
  return text("{}\nRequests are not split, or batched on ONNX Runtime: {}.\n", merging, batching.rows.obstacle);
}

bool is_kept_from_tf32(const Plan& plan, const Step& step) {
  const auto* gemm = std::get_if<Gemm>(&step.work);
  return gemm != nullptr && !gemm->allows_tf32 && plan.precision != Precision::Fp32 &&
         plan.buffers[gemm->left.buffer].dtype == DType::Float32;
}

std::string summary_of(const Plan& plan, const Step& step, const auto& show) {
  const auto show_all = [&](std::span<const ir::Expr> shape) { return text("[{}]", join(shape, ", ", show)); };
  const auto type_of = [&](BufferId buffer) { return name_of(plan.buffers[buffer].dtype); };
  if (const Routine* routine = step.routine()) {
    return text("{:<9} {} {} to {}", name_of(*routine), type_of(routine->operands[0]), show_all(routine->shapes[0]),
                show_all(routine->shape));
  }
  const Kernel& kernel = step.kernel();
  const std::string operations = operations_of(kernel);
  std::string work;
  if (const auto* gemm = std::get_if<Gemm>(&step.work)) {
    const auto& right = gemm->right.shape;
    const int64_t taps = gemm->conv && gemm->conv->depth ? gemm->conv->depth->taps : 1;
    work = gemm->conv ? text("conv      {} {} by {}{}x{} to {}", name_of(multiplied_type(plan, *gemm)),
                             show_all(gemm->left.shape), taps > 1 ? text("{}x", taps) : "",
                             show(floor_div(right[1], taps)), show(right[2]), show_all(gemm->shape))
                      : text("matmul    {} m={} n={} k={}", name_of(multiplied_type(plan, *gemm)), show(kernel.rows),
                             show(gemm->shape[3]), show(right[3]));
    if (gemm->quantization) work += text(" in {} bits", gemm->quantization->bits);
  } else if (const auto* attention = std::get_if<Attention>(&step.work)) {
    work = text("attention {} {} keys={}", type_of(attention->queries.buffer), show_all(attention->queries.shape),
                show(kernel.columns));
    if (attention->past) work += " paged";
    if (attention->weight_steps) work += " quantised";
    if (const ir::Instruction* mask = attention->mask()) {
      if (mask->index[0] != -ir::kLargestCount) work += text(" from {}", show(mask->index[0]));
      if (mask->index[1] != ir::kLargestCount) work += text(" to {}", show(mask->index[1]));
      if (kernel.body[mask->args[1]].op != Op::Constant) work += " padded";
    }
  } else if (kernel.works_on_rows()) {
    work = text("rows      {} [{}, {}]", type_of(kernel.output), show(kernel.rows), show(kernel.columns));
  } else {
    work = text("{}{} [{}]", operations.empty() ? "copy      " : "map       ", type_of(kernel.output),
                show(kernel.columns));
  }
  if (is_kept_from_tf32(plan, step)) work += " unrounded";
  return operations.empty() ? work : text("{} {{{}}}", work, operations);
}

}  // namespace

std::string summarise(const Plan& plan, const Step& step) {
  return summary_of(plan, step, [&](const ir::Expr& e) { return to_string(e, plan.size_names); });
}

std::string summarise_at(const Plan& plan, const Step& step, std::span<const int64_t> sizes) {
  return summary_of(plan, step, [&](const ir::Expr& e) { return std::to_string(evaluate(e, sizes)); });
}

std::string to_string(const Plan& plan) {
  std::string listing;
  for (const Kernel& kernel : plan.setup)
    listing += text("b{} = constant {}\n", kernel.output, listing_of(plan, kernel));
  for (const Step& step : plan.steps) {
    listing += text("b{} = {} of [{}]\n", step.output(), summarise(plan, step),
                    join(step.reads(), ", ", [](BufferId read) { return text("b{}", read); }));
    if (step.routine() == nullptr) listing += text("    {}\n", listing_of(plan, step.kernel()));
  }
  return listing;
}

std::string describe(const Plan& plan) {
  size_t weight_bytes = 0;
  for (const BufferId weight : plan.weights()) weight_bytes += plan.bytes_of(weight);
  std::string description = text("{} kernels, {} of weights\n", plan.steps.size(), format_bytes(weight_bytes));
  for (size_t i = 0; i < plan.steps.size(); ++i) description += text("{:>5}  {}\n", i, summarise(plan, plan.steps[i]));
  return text("{}\n{}", description, describe_batching(plan));
}

}  // namespace lw::plan
