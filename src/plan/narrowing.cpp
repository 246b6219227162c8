#include "plan/narrowing.h"

#include <algorithm>
#include <utility>

#include "passes/sensitivity.h"
#include "plan/further_results.h"

namespace lw::plan {
namespace {

using ir::Node;
using ir::Value;

std::vector<View*> multiplied_views(Step& step) {
  if (auto* gemm = std::get_if<Gemm>(&step.work)) return {&gemm->left, &gemm->right};
  if (auto* attention = std::get_if<Attention>(&step.work))
    return {&attention->queries, &attention->keys, &attention->values};
  return {};
}

void widen(Buffer& buffer) {
  buffer.dtype = DType::Float32;
  buffer.narrowed = false;
}

// Gives the step that fills a new float32 buffer, and points the view at that.
Step copy_to_float32(Plan& plan, View& view, const std::string& origin) {
  const ir::Expr count = plan.buffers[view.buffer].count;
  Kernel copy{
      .reads = {view.buffer}, .rows = 1, .columns = count, .output = static_cast<BufferId>(plan.buffers.size())};
  copy.position = copy.index()[kColumn];
  copy.body = {{{.op = ir::Op::Load, .type = DType::Float32, .index = {copy.position}}}};
  plan.buffers.push_back({.count = count});
  view.buffer = copy.output;
  return {std::move(copy), origin};
}

}  // namespace

bool multiplies_in_half(const Node& node, Precision precision) {
  return node.dtype == DType::Float32 && is_half(ir::operand_type(node, node.dtype, precision));
}

std::vector<bool> choose_narrowed(const ir::Graph& graph, Precision precision) {
  std::vector<bool> narrowed(graph.size());
  if (!is_half(gemm_type(DType::Float32, precision))) return narrowed;

  std::vector<bool> is_half_operand(graph.size());
  std::vector<bool> is_wide_operand(graph.size());
  for (const Node& node : graph.nodes) {
    std::vector<bool>& marks = multiplies_in_half(node, precision) ? is_half_operand : is_wide_operand;
    for (int i = 0; i < node.main_operand_count(); ++i) {
      const Value operand = node.operands[i];
      const Value base = graph[operand].is_view() ? graph[operand].operands[0] : operand;
      marks[operand] = true;
      if (graph[base].as<ir::Input>() == nullptr) marks[base] = true;
    }
  }
  for (Value value = graph.size() - 1; value >= 0; --value) {
    if (!is_wide_operand[value] || is_half_operand[value] || graph[value].main_operand_count() > 0) continue;
    for (const Value operand : graph[value].operands) {
      if (!is_half_operand[operand]) is_wide_operand[operand] = true;
    }
  }

  const std::vector<passes::Sensitivity> uses = passes::find_sensitivities(graph, is_half_operand);
  for (Value value = 0; value < graph.size(); ++value) {
    const passes::Sensitivity& use = uses[value];
    const bool needs_digits = use.is_coordinate || use.is_angle || use.is_spectrum || is_wide_operand[value];
    const bool needs_range = (use.is_divisor || use.is_normalised) && !is_half_operand[value];
    narrowed[value] = !needs_digits && !needs_range;
  }
  return narrowed;
}

void mark_overflows(Plan& plan) {
  plan.may_overflow = std::ranges::any_of(plan.buffers, &Buffer::may_overflow);
  int slots = 0;
  for (Buffer& buffer : plan.buffers) {
    buffer.may_hide_overflow = false;
    if (buffer.may_overflow()) buffer.range_slot = slots++ % kRangeSlots;
  }
  const auto may_hide = [&](BufferId id) { return plan.buffers[id].may_hide_overflow; };
  for (const Step& step : plan.steps) {
    if (std::holds_alternative<Kernel>(step.work) || step.routine() != nullptr) continue;
    Buffer& output = plan.buffers[step.output()];
    const bool passes_it_on =
        (output.narrowed || output.dtype == DType::Float32) && std::ranges::any_of(step.reads(), may_hide);
    const bool is_gemm = std::holds_alternative<Gemm>(step.work);
    output.may_hide_overflow = output.may_hide_overflow || passes_it_on || (is_gemm && output.may_overflow());
    if (const std::optional<BufferId> sums = is_gemm ? step.scratch() : std::nullopt) {
      plan.buffers[*sums].dtype = output.dtype;
      plan.buffers[*sums].may_hide_overflow = output.may_hide_overflow;
    }
  }
}

Plan widened(Plan plan, const Status& status) {
  for (Buffer& buffer : plan.buffers) {
    if (status.calls_for_float32(buffer)) widen(buffer);
  }
  const auto is_narrowed = [&](const View* view) { return plan.buffers[view->buffer].narrowed; };
  for (Step& step : std::exchange(plan.steps, {})) {
    const std::vector<View*> views = multiplied_views(step);
    // Attention stores its result in its operands' type.
    const auto* attention = std::get_if<Attention>(&step.work);
    if (!std::ranges::all_of(views, is_narrowed) || (attention != nullptr && !is_narrowed(&attention->output))) {
      for (View* view : views) {
        if (is_narrowed(view)) plan.steps.push_back(copy_to_float32(plan, *view, step.origin));
      }
      if (attention != nullptr && is_narrowed(&attention->output)) widen(plan.buffers[step.output()]);
    }
    plan.steps.push_back(std::move(step));
  }
  mark_overflows(plan);
  find_prologues(plan);
  return plan;
}

}  // namespace lw::plan
