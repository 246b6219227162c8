// Turns fused groups into steps, in the graph's order, choosing each buffer's type and layout on the way.
#include <algorithm>
#include <map>
#include <unordered_set>

#include "ir/block_weights.h"
#include "passes/passes.h"
#include "plan/access_order.h"
#include "plan/composer.h"
#include "plan/concatenation.h"
#include "plan/further_results.h"
#include "plan/fusion.h"
#include "plan/narrowing.h"
#include "plan/routine.h"
#include "plan/weights.h"

namespace lw::plan {
namespace {

using ir::Dims;
using ir::Expr;
using ir::Node;
using ir::Value;

std::array<Expr, 4> to_array(const Dims& dims) { return {dims[0], dims[1], dims[2], dims[3]}; }

// Each output needs a row-major buffer of its own, written in every run.
void give_outputs_own_nodes(ir::Graph& graph, std::vector<bool>& is_constant) {
  std::unordered_set<Value> seen;
  for (Value& output : graph.outputs) {
    const Node& node = graph[output];
    const bool can_be_stored = node.as<ir::Input>() == nullptr && node.as<ir::Attention>() == nullptr;
    if (can_be_stored && !is_constant[output] && seen.insert(output).second) continue;
    const ir::Instruction load{.op = ir::Op::Load, .type = node.dtype, .index = ir::loop_index(node.shape)};
    graph.nodes.push_back({ir::Map{{{load}}}, {output}, node.dtype, node.shape, node.origin});
    is_constant.push_back(false);
    output = graph.size() - 1;
  }
}

void scatter_index(const Expr& position, const AxisOrder& axes, const Dims& shape, Dims& index) {
  const Dims parts = unflatten_index(position, select_axes(shape, axes));
  for (size_t i = 0; i < axes.size(); ++i) index[axes[i]] = parts[i];
}

// For long rows: a flag for each, or the results of several blocks that share it. See kernels/attention/tile.cuh.
std::optional<Buffer> scratch_for(const Attention& attention, bool is_packed) {
  constexpr int64_t kMostSplits = 64;
  constexpr int64_t kMostPartials = int64_t{1} << 21U;
  const Expr& rows = attention.score.rows;
  const Expr partials = min(min(rows, kMostPartials) * (attention.values.shape[3] + 4) * kMostSplits, kMostPartials);
  const Expr count = less_equal(512, attention.score.columns) * max(ceil_div(rows, 4), is_packed ? 0 : partials);
  return count == 0 ? std::nullopt : std::optional(Buffer{.count = count});
}

class Planner {
 public:
  Planner(ir::Graph graph, Precision precision) : graph_(std::move(graph)), is_constant_(ir::find_constants(graph_)) {
    give_outputs_own_nodes(graph_, is_constant_);
    outputs_.insert(graph_.outputs.begin(), graph_.outputs.end());
    groups_ = fuse(graph_, is_constant_);
    users_ = users_of(graph_);
    storage_.resize(graph_.size());
    feeds_half_gemm_.resize(graph_.size());
    may_narrow_ = choose_narrowed(graph_, precision);
    for (const Node& node : graph_.nodes) {
      if (!multiplies_in_half(node, precision)) continue;
      for (int i = 0; i < node.main_operand_count(); ++i) {
        const Value operand = node.operands[i];
        feeds_half_gemm_[graph_[operand].is_view() && !groups_[operand] ? graph_[operand].operands[0] : operand] = true;
      }
    }
    plan_.precision = precision;
  }

  Plan run(const Signature& signature) && {
    for (Value value = 0; value < graph_.size(); ++value) {
      const Node& node = graph_[value];
      if (node.as<ir::Attention>() != nullptr) {
        add_attention(value);
      } else if (node.is_routine()) {
        add_routine(value);
      } else if (const std::optional<Group>& group = groups_[value]) {
        const bool is_half_result = group->gemm && multiplies_in_half(graph_[*group->gemm], plan_.precision);
        const bool narrows = may_narrow_[value] && (feeds_half_gemm_[value] || is_half_result);
        storage_[value] = add_group(value, *group, narrows, kind_of(value));
      } else if (node.as<ir::Input>() != nullptr) {
        storage_[value] = add_buffer(node, row_major(node.rank()), false, BufferKind::Input);
      } else if (const auto* constant = node.as<ir::Constant>()) {
        storage_[value] = add_buffer(node, row_major(node.rank()), false, BufferKind::Constant);
        plan_.buffers.back().contents = constant->tensor;
        if (is_gathered_by_columns(value)) {
          storage_[value] = add_group(value, Group{.order = AxisOrder{1, 0}}, false, BufferKind::Constant);
        } else {
          unread_constants_[storage_[value]->buffer] = value;
        }
      }
    }
    store_maps_beside_rows(plan_);
    narrow_beside_results(plan_);
    for (const Concatenation& concatenation : concatenations_) store_parts_in_place(plan_, concatenation);
    make_room_for_libraries();
    mark_only_multiplied();
    mark_overflows(plan_);
    set_constant_keys(plan_);
    if (graph_.random_key) {
      const auto key = graph_.inputs.begin() + static_cast<ptrdiff_t>(*graph_.random_key);
      plan_.random_key = storage_[*key].value_or(Storage{}).buffer;
      graph_.inputs.erase(key);
    }
    plan_.inputs = ports(graph_.inputs, signature.inputs);
    plan_.outputs = ports(graph_.outputs, signature.outputs);
    plan_.size_names = std::move(graph_.size_names);
    plan_.requirements = std::move(graph_.requirements);
    plan_.checks = std::move(graph_.checks);
    find_prologues(plan_);
    return std::move(plan_);
  }

 private:
  std::vector<Port> ports(const std::vector<Value>& values, const std::vector<TensorInfo>& declared) const {
    ensure(values.size() == declared.size(), "the graph has the signature's inputs and outputs");
    std::vector<Port> result;
    for (const Value value : values) {
      const BufferId buffer = storage_[value].value_or(Storage{}).buffer;
      result.push_back({declared[result.size()].name, graph_[value].dtype, graph_[value].shape, buffer});
    }
    return result;
  }

  // A library stores a GEMM's sums side by side, before any epilogue that it lacks.
  void make_room_for_libraries() {
    for (Step& step : plan_.steps) {
      auto* const gemm = std::get_if<Gemm>(&step.work);
      if (gemm == nullptr || (gemm->epilogue.sums_for_a_result == 1 && fills_output(plan_, gemm->epilogue))) continue;
      gemm->epilogue.scratch =
          add_scratch({.count = is_float(plan_.buffers[gemm->left.buffer].dtype) ? product(gemm->shape) : 0});
    }
  }

  BufferId add_scratch(Buffer buffer) {
    plan_.buffers.push_back(std::move(buffer));
    return static_cast<BufferId>(plan_.buffers.size()) - 1;
  }

  void mark_only_multiplied() {
    std::vector<int> reads(plan_.buffers.size());
    std::vector<int> by_matmuls(plan_.buffers.size());
    std::vector<int> by_convolutions(plan_.buffers.size());
    for (const Step& step : plan_.steps) {
      for (const BufferId read : step.reads()) ++reads[read];
      const auto* gemm = std::get_if<Gemm>(&step.work);
      if (gemm != nullptr && gemm->allows_tf32 && !gemm->quantization)
        ++(gemm->conv ? by_convolutions : by_matmuls)[gemm->right.buffer];
    }
    for (size_t id = 0; id < reads.size(); ++id)
      plan_.buffers[id].only_multiplied = reads[id] == std::max(by_matmuls[id], by_convolutions[id]);
  }

  BufferKind kind_of(Value value) const {
    if (is_constant_[value]) return BufferKind::Constant;
    return outputs_.contains(value) ? BufferKind::Output : BufferKind::Intermediate;
  }

  Storage add_buffer(const Node& node, AxisOrder order, bool may_narrow, BufferKind kind) {
    const DType dtype = may_narrow && kind != BufferKind::Output ? gemm_type(node.dtype, plan_.precision) : node.dtype;
    plan_.buffers.push_back({kind, dtype, product(select_axes(node.shape, order)), dtype != node.dtype});
    return {static_cast<BufferId>(plan_.buffers.size()) - 1, std::move(order)};
  }

  // Follows the largest tensor that is read along all axes, and leaves out the axes along which nothing changes.
  AxisOrder choose_order(const ir::Body& body, const std::vector<BufferId>& reads, const Group& group,
                         const Dims& shape) const {
    AxisOrder axes = row_major(shape.size());
    std::erase_if(axes, [&](int axis) {
      return std::ranges::count(group.column_axes, axis) == 0 &&
             std::ranges::none_of(body.instructions, [&](const ir::Instruction& in) { return in.uses_variable(axis); });
    });
    AxisOrder order = axes;
    double largest = 0;
    for (const ir::Instruction& in : body.instructions) {
      if (in.op != ir::Op::Load) continue;
      const double count = estimate(plan_.buffers[reads[in.target]].count);
      if (count > largest && std::ranges::all_of(axes, [&](int axis) { return in.uses_variable(axis); })) {
        largest = count;
        order = order_following(in.index[0], shape, axes);
      }
    }
    return order;
  }

  // As an embedding is that is tied to a matmul's weights. Transposed, it is read in lines, and serves that matmul too.
  bool is_gathered_by_columns(Value constant) const {
    return graph_[constant].rank() == 2 && std::ranges::any_of(users_[constant], [&](Value user) {
             const Node& node = graph_[user];
             const auto gathers_a_column = [&](const ir::Instruction& in) {
               return in.op == ir::Op::Load && node.operands[in.target] == constant &&
                      dependencies_of(in).size() > in.args.size() && in.index[0].varies() &&
                      in.index[0] == ir::loop_index(node.shape).back();
             };
             const auto* map = node.as<ir::Map>();
             return map != nullptr && node.rank() > 0 && std::ranges::any_of(map->body.instructions, gathers_a_column);
           });
  }

  // Lays a constant out anew where neighbouring threads would read it with a stride, as they would the filters of a
  // depthwise convolution. Only its first reader may, so that there is never a second copy.
  bool reorder_constants(const ir::Body& body, const std::vector<BufferId>& reads, int axis, const Dims& shape) {
    bool has_changed = false;
    for (const ir::Instruction& in : body.instructions) {
      if (in.op != ir::Op::Load) continue;
      const auto unread = unread_constants_.extract(reads[in.target]);
      if (!unread || users_[unread.mapped()].size() != 1 || dependencies_of(in).size() > in.args.size()) continue;
      const Dims& own = graph_[unread.mapped()].shape;
      const double stride = estimate_stride(in.index[0], axis, shape[axis]);
      AxisOrder order = row_major(own.size());
      const auto strided = std::ranges::find_if(order, [&](int own_axis) {
        return own[own_axis] != 1 && estimate(product(std::span(own).subspan(own_axis + 1))) == stride;
      });
      if (stride <= 1 || strided == order.end()) continue;
      std::rotate(strided, strided + 1, order.end());
      storage_[unread.mapped()] = add_group(unread.mapped(), Group{.order = order}, false, BufferKind::Constant);
      has_changed = true;
    }
    return has_changed;
  }

  Storage add_group(Value value, const Group& group, bool may_narrow, BufferKind kind) {
    const Node& node = graph_[value];
    std::vector<BufferId> reads;
    const auto compose = [&] {
      Composer composer(graph_, storage_, group.column_index(node.shape), group.gemm, group.takes_pairs);
      return composer.finish(composer.element(value, ir::loop_index(node.shape)), reads);
    };
    ir::Body body = compose();
    const AxisOrder order = group.order ? *group.order : choose_order(body, reads, group, node.shape);
    const auto innermost = std::find_if(order.rbegin(), order.rend(), [&](int axis) { return node.shape[axis] != 1; });
    if (kind != BufferKind::Constant && innermost != order.rend() &&
        reorder_constants(body, reads, *innermost, node.shape)) {
      body = compose();
    }
    Storage stored = add_buffer(node, order, may_narrow, kind);

    Kernel kernel{.rows = 1,
                  .columns = plan_.buffers[stored.buffer].count,
                  .output = stored.buffer,
                  .is_ragged = node.is_ragged()};
    Dims index(node.rank() + 1);
    // Folding may have removed the reductions.
    const bool has_columns = std::ranges::any_of(
        body.instructions, [](const ir::Instruction& in) { return in.op == ir::Op::Reduce || in.op == ir::Op::Scan; });
    if (group.columns && has_columns) {
      AxisOrder row_axes = stored.order;
      std::erase_if(row_axes, [&](int axis) { return std::ranges::count(group.column_axes, axis) > 0; });
      kernel.rows = product(select_axes(node.shape, row_axes));
      kernel.columns = *group.columns;
      scatter_index(kernel.index()[kRow], row_axes, node.shape, index);
      scatter_index(kernel.index()[kColumn], group.column_axes, node.shape, index);
      index.back() = kernel.index()[kColumn];
    } else {
      if (group.gemm) {
        const Dims& shape = graph_[*group.gemm].shape;
        kernel.rows = shape[0] * shape[1] * shape[2];
        kernel.sums_for_a_result = group.takes_pairs ? 2 : 1;
        kernel.columns = floor_div(shape[3], kernel.sums_for_a_result);
      }
      AxisOrder axes = stored.order;
      std::erase(axes, group.twin_axis);
      scatter_index(flatten_index(kernel.index(), std::array{kernel.rows, kernel.columns}), axes, node.shape, index);
    }
    kernel.position = position_in(stored.order, index, node.shape);
    ir::BodyBuilder flat;
    ir::Scalar result = flat.inline_body(body, index, reads);
    if (group.twin_axis) {
      index[*group.twin_axis] = 1;
      result = flat.store_operand(stored.buffer, position_in(stored.order, index, node.shape),
                                  flat.inline_body(body, index, reads), result);
    }
    kernel.body = flat.finish(result, kernel.reads);

    if (group.gemm) {
      add_gemm(graph_[*group.gemm], std::move(kernel));
    } else if (kind == BufferKind::Constant && is_plain_copy(kernel)) {
      // An embedding that is tied to a GEMM would otherwise be held twice.
      plan_.buffers.pop_back();
      stored.buffer = kernel.reads[0];
      unread_constants_.erase(stored.buffer);
    } else if (kind == BufferKind::Constant) {
      plan_.setup.push_back(std::move(kernel));
    } else if (kind == BufferKind::Output && is_plain_copy(kernel) && can_be_output(kernel.reads[0])) {
      plan_.buffers.pop_back();
      stored.buffer = kernel.reads[0];
      plan_.buffers[stored.buffer].kind = BufferKind::Output;
    } else {
      if (kind == BufferKind::Intermediate && !has_columns) {
        if (auto parts = as_concatenation(body, stored.buffer, node.shape, stored.order))
          concatenations_.push_back(*std::move(parts));
      }
      plan_.steps.push_back({kernel.works_on_rows() ? for_rows(std::move(kernel)) : std::move(kernel), node.origin});
    }
    return stored;
  }

  Kernel for_rows(Kernel kernel) {
    if (kernel.row_length()) return kernel;
    kernel = in_memory_order(plan_, std::move(kernel));
    if (std::optional<Buffer> partials = partials_for(plan_, kernel))
      kernel.scratch = add_scratch(*std::move(partials));
    return kernel;
  }

  bool is_plain_copy(const Kernel& kernel) const {
    if (!kernel.body.is_view() || kernel.body.result().index[0] != kernel.position) return false;
    const Buffer& from = plan_.buffers[kernel.reads[0]];
    const Buffer& to = plan_.buffers[kernel.output];
    return from.dtype == to.dtype && from.narrowed == to.narrowed && from.count == to.count;
  }

  // Attention does not void its result after an overflow, as an output's kernel must.
  bool can_be_output(BufferId buffer) const {
    const auto attends_into_it = [&](const Step& step) {
      return step.output() == buffer && std::holds_alternative<Attention>(step.work);
    };
    return plan_.precision != Precision::Fp16 && plan_.buffers[buffer].kind == BufferKind::Intermediate &&
           std::ranges::any_of(plan_.steps, attends_into_it);
  }

  bool allows_tf32(const Node& gemm) const {
    return plan_.precision != Precision::Fp32 && gemm.least_precision() != ir::LeastPrecision::Float32;
  }

  void add_gemm(const Node& node, Kernel epilogue) {
    const auto* conv = node.as<ir::Conv>();
    const std::optional<ir::BlockWeights> packed = block_weights_of(graph_, node, is_constant_);
    Gemm step{view_of(node, node.operands[0], packed ? Need::Aligned : Need::Strided),
              packed ? view_of_codes(*packed, graph_[node.operands[1]].shape)
                     : view_of(node, node.operands[1], conv != nullptr ? Need::Dense : Need::Strided),
              conv != nullptr ? std::optional(*conv) : std::nullopt,
              to_array(node.shape),
              std::move(epilogue),
              allows_tf32(node)};
    if (packed) {
      step.quantization = {packed->bits, packed->block, dense_buffer(packed->scales),
                           packed->zeros ? std::optional(dense_buffer(*packed->zeros)) : std::nullopt};
    }
    plan_.steps.push_back({std::move(step), node.origin});
  }

  View view_of_codes(const ir::BlockWeights& weights, const Dims& shape) {
    return {
        dense_buffer(weights.codes), 0, to_array(shape), {0, 0, ceil_div(shape[3], weights.block) * weights.block, 1}};
  }

  void add_attention(Value value) {
    const Node& node = graph_[value];
    const ir::Attention& attention = *node.as<ir::Attention>();
    const auto operand = [&](int i) { return view_of(node, node.operands[i], Need::Aligned); };
    Attention step{operand(0), operand(1), operand(2), {}, {}, attention.zeroed_rows};

    const Dims scores = score_shape(graph_, node);
    Composer composer(graph_, storage_);
    const ir::Scalar score =
        composer.inline_body(attention.score, std::span(node.operands).subspan(3), ir::loop_index(scores));
    std::vector<BufferId> reads;
    const ir::Body body = composer.finish(score, reads);
    Kernel& kernel = step.score = {.rows = scores[0] * scores[1] * scores[2], .columns = scores[3]};
    Dims index{0, 0, 0, kernel.index()[kColumn]};
    scatter_index(kernel.index()[kRow], {0, 1, 2}, scores, index);
    ir::BodyBuilder flat;
    kernel.body = flat.finish(flat.inline_body(body, index, reads), kernel.reads);
    if (std::optional<Buffer> scratch = scratch_for(step, attention.is_packed))
      kernel.scratch = add_scratch(*std::move(scratch));

    storage_[value] = add_buffer(node, groups_[value].value_or(Group{}).order.value_or(row_major(4)),
                                 multiplies_in_half(node, plan_.precision), BufferKind::Intermediate);
    step.output = view_of(node, value);
    step.allows_tf32 = allows_tf32(node);
    step.weight_steps = attention.weight_steps;
    if (attention.is_packed) step.bounds = dense_buffer(node.operands.back());
    if (attention.past) step.past = {*attention.past, dense_buffer(node.operands.back())};
    plan_.steps.push_back({std::move(step), node.origin});
  }

  void add_routine(Value value) {
    const Node& node = graph_[value];
    Routine step = routine_of(graph_, node);
    for (const Value operand : node.operands) step.operands.push_back(dense_buffer(operand));
    storage_[value] = add_buffer(node, row_major(node.rank()), false, kind_of(value));
    step.output = storage_[value]->buffer;
    step.scratch = add_scratch(scratch_for(step, graph_[node.operands[0]].dtype));
    plan_.steps.push_back({std::move(step), node.origin});
  }

  // A buffer that starts with the value, row-major and in its own type: the one that it lies in, or else a copy.
  BufferId dense_buffer(Value value) {
    const Node& node = graph_[value];
    const Dims index = ir::loop_index(node.shape);
    Composer composer(graph_, storage_);
    std::vector<BufferId> reads;
    const ir::Body body = composer.finish(composer.element(value, index), reads);
    if (body.is_view() && plan_.buffers[reads[0]].dtype == node.dtype &&
        body.result().index[0] == flatten_index(index, node.shape)) {
      return reads[0];
    }
    const BufferKind kind = is_constant_[value] ? BufferKind::Constant : BufferKind::Intermediate;
    return add_group(value, Group{.order = row_major(node.rank())}, false, kind).buffer;
  }

  enum class Need : uint8_t { Strided, Aligned, Dense };

  // The operand where it lies or, if a GEMM cannot read it there, a copy.
  View view_of(const Node& gemm, Value value, Need need = Need::Strided) {
    const Node& node = graph_[value];
    const DType stored = ir::operand_type(gemm, node.dtype, plan_.precision);
    const Dims index = ir::loop_index(node.shape);
    Composer composer(graph_, storage_);
    std::vector<BufferId> reads;
    const ir::Body body = composer.finish(composer.element(value, index), reads);
    if (body.is_view() && plan_.buffers[reads[0]].dtype == stored) {
      const Expr& position = body.result().index[0];
      const std::optional<View> view = strided_view(reads[0], position, node.shape);
      if (view && (need != Need::Aligned || is_aligned(plan_, *view)) &&
          (need != Need::Dense || position == flatten_index(index, node.shape))) {
        return *view;
      }
    }
    const std::pair copy(value, stored);
    if (!copies_.contains(copy)) {
      const BufferKind kind = is_constant_[value] ? BufferKind::Constant : BufferKind::Intermediate;
      copies_[copy] = add_group(value, Group{.order = row_major(4)}, stored != node.dtype, kind).buffer;
    }
    return strided_view(copies_[copy], flatten_index(index, node.shape), node.shape).value_or(View{});
  }

  ir::Graph graph_;
  std::vector<bool> is_constant_;
  std::unordered_set<Value> outputs_;
  std::vector<std::optional<Group>> groups_;
  std::vector<bool> feeds_half_gemm_;
  std::vector<bool> may_narrow_;
  std::vector<std::optional<Storage>> storage_;
  std::vector<std::vector<Value>> users_;
  std::map<std::pair<Value, DType>, BufferId> copies_;
  std::map<BufferId, Value> unread_constants_;
  std::vector<Concatenation> concatenations_;
  Plan plan_;
};

}  // namespace

Plan plan_as_it_is(const ir::Graph& graph, const Signature& signature, Precision precision) {
  const ir::Graph expanded = passes::tidied(passes::expand_small_matmuls(graph), "expand_small_matmuls");
  return Planner(passes::tidied(passes::split_long_matmuls(expanded), "split_long_matmuls"), precision).run(signature);
}

}  // namespace lw::plan
