// Walks from the outputs back, so that on reaching a node it knows every kernel that reads it, and at which index.
#include "plan/fusion.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "ir/block_weights.h"

namespace lw::plan {
namespace {

using ir::Dims;
using ir::Expr;
using ir::Node;
using ir::Value;

// Beyond these, a kernel runs short of registers or of room for arguments.
constexpr int kMostInstructions = 256;
constexpr int kMostLoads = 48;

struct Access {
  Value group = 0;
  Dims index;              // in the group's variables; empty if `from_data`
  bool masked = false;     // only some of the group's elements make it
  bool from_data = false;  // as in a gather
};

struct GroupSize {
  int instructions = 0;
  int loads = 0;
};

bool is_gemm(const Node& node) { return node.as<ir::MatMul>() != nullptr || node.as<ir::Conv>() != nullptr; }

bool uses(const Dims& index, int variable) {
  return std::ranges::any_of(index, [&](const Expr& e) { return e.uses_variable(variable); });
}

class Fuser {
 public:
  Fuser(const ir::Graph& graph, const std::vector<bool>& is_constant)
      : graph_(graph),
        is_constant_(is_constant),
        users_(ir::users_of(graph)),
        groups_(graph.size()),
        sizes_(graph.size()),
        accesses_(graph.size()),
        latest_gemm_(graph.size(), -1),
        follows_gemm_(graph.size()),
        follows_reduction_(graph.size()) {
    find_followers();
  }

  std::vector<std::optional<Group>> run() && {
    for (const Value output : graph_.outputs) store(output).order = row_major(graph_[output].rank());
    for (Value value = graph_.size() - 1; value >= 0; --value) {
      const Node& node = graph_[value];
      if (node.as<ir::Input>() != nullptr || node.as<ir::Constant>() != nullptr) {
        groups_[value].reset();
      } else if (groups_[value] || !accesses_[value].empty()) {
        visit(value);
      }
    }
    return std::move(groups_);
  }

 private:
  // Marks the maps that could be stored by a GEMM's epilogue, or by a reduction's kernel, at no further launch.
  void find_followers() {
    for (Value value = 0; value < graph_.size(); ++value) {
      const Node& node = graph_[value];
      for (const Value operand : node.operands)
        latest_gemm_[value] = std::max(latest_gemm_[value], latest_gemm_[operand]);
      if (is_gemm(node)) latest_gemm_[value] = value;
      follows_gemm_[value] = is_gemm(node);
      follows_reduction_[value] = node.as<ir::Reduce>() != nullptr;
      if (node.as<ir::Map>() == nullptr) continue;
      bool needs_row_statistic = false;
      for (const Value operand : node.operands) {
        const bool is_same_size = product(graph_[operand].shape) == product(node.shape);
        follows_gemm_[value] = follows_gemm_[value] || takes_pairs(node, operand) ||
                               (follows_gemm_[operand] && is_same_size && !is_masked(node, operand));
        follows_reduction_[value] = follows_reduction_[value] || (follows_reduction_[operand] && is_same_size);
        // A statistic from before the GEMM, such as the scale of its input, is just another operand.
        needs_row_statistic = needs_row_statistic || (follows_reduction_[operand] && is_statistic_of(operand, node) &&
                                                      latest_gemm_[operand] == latest_gemm_[value]);
      }
      if (needs_row_statistic) {
        follows_gemm_[value] = false;
        follows_reduction_[value] = true;
      }
    }
  }

  bool takes_pairs(const Node& map, Value operand) const {
    return is_gemm(graph_[operand]) && !map.is_view() && product(graph_[operand].shape) == product(map.shape) * 2 &&
           !is_masked(map, operand);
  }

  // Then the map moves the operand's elements, as no epilogue can.
  static bool is_masked(const Node& map, Value operand) {
    return std::ranges::all_of(map.as<ir::Map>()->body.instructions, [&](const ir::Instruction& in) {
      return in.op != ir::Op::Load || map.operands[in.target] != operand || !in.args.empty();
    });
  }

  bool is_statistic_of(Value operand, const Node& node) const {
    return estimate(product(graph_[operand].shape)) < estimate(product(node.shape));
  }

  // Heads side by side, unless that would not give the one view that reads it in order.
  AxisOrder attention_order(Value value) const {
    const std::array<AxisOrder, 3> orders{{{0, 2, 1, 3}, {2, 0, 1, 3}, {0, 1, 2, 3}}};
    if (users_[value].size() != 1 || !graph_[users_[value][0]].is_view()) return orders[0];
    const Node& view = graph_[users_[value][0]];
    const auto in_sequence = std::ranges::find_if(orders, [&](const AxisOrder& order) {
      return position_in(order, view.as<ir::Map>()->body.result().index, graph_[value].shape) ==
             flatten_index(ir::loop_index(view.shape), view.shape);
    });
    return in_sequence == orders.end() ? orders[0] : *in_sequence;
  }

  Group& store(Value value) {
    std::optional<Group>& group = groups_[value];
    return group ? *group : group.emplace();
  }

  void visit(Value value) {
    const Node& node = graph_[value];
    if (!groups_[value] && !try_to_inline(value)) {
      store(value);
      // Neighbouring threads of attention read a bias for neighbouring keys.
      const auto is_attention = [&](Value user) { return graph_[user].as<ir::Attention>() != nullptr; };
      if (is_table(value) || (!follows_gemm_[value] && std::ranges::all_of(users_[value], is_attention)))
        store(value).order = row_major(node.rank());
    }
    if (groups_[value]) {
      accesses_[value] = {{value, ir::loop_index(node.shape)}};
      start_group(value);
    }
    for (const Access& access : accesses_[value]) read_operands(node, access);
    for (const Value operand : operands_in_memory(node)) store_main_operand(operand);
  }

  std::vector<Value> operands_in_memory(const Node& node) const {
    if (node.is_routine()) return node.operands;
    const std::optional<ir::BlockWeights> packed = block_weights_of(graph_, node, is_constant_);
    if (!packed) return {node.operands.begin(), node.operands.begin() + node.main_operand_count()};
    std::vector<Value> operands = packed->operands();
    operands.push_back(node.operands[0]);
    return operands;
  }

  // As the angles of a rotary embedding are. It is read far more often than it is written, so its readers' order
  // counts.
  bool is_table(Value value) const {
    const auto is_broadcast = [&](const Access& access) { return is_statistic_of(value, graph_[access.group]); };
    return latest_gemm_[value] < 0 && !is_constant_[value] && !follows_reduction_[value] &&
           graph_[value].as<ir::Map>() != nullptr && std::ranges::all_of(accesses_[value], is_broadcast);
  }

  void start_group(Value value) {
    const Node& node = graph_[value];
    Group& group = store(value);
    if (is_gemm(node)) {
      group.gemm = value;
      group.order = row_major(4);
    } else if (node.as<ir::Attention>() != nullptr) {
      group.order = attention_order(value);
    } else if (node.as<ir::Reduce>() != nullptr) {
      group.columns = reduced_count(node);
    } else if (const auto* scan = node.as<ir::Scan>()) {
      group.columns = node.shape[scan->axis];
      group.column_axes = {scan->axis};
    }
  }

  bool try_to_inline(Value value) {
    const Node& node = graph_[value];
    const std::vector<Access>& accesses = accesses_[value];
    const auto* map = node.as<ir::Map>();
    // Most of a ragged reduction's terms are never wanted.
    if (map != nullptr && std::ranges::any_of(users_[value], [&](Value user) { return graph_[user].is_ragged(); }))
      return true;
    if (std::ranges::any_of(accesses, [](const Access& access) { return is_intricate(access.index); })) return false;
    if (node.is_view() && is_intricate(map->body.result().index)) return false;
    if (map != nullptr && (map->body.is_view() || is_cheap_formula(node))) return true;
    // What factor_scores took out of a score function stays out.
    if (graph_[accesses[0].group].as<ir::Attention>() != nullptr) return false;
    if (map != nullptr && dequantises(value, map->body)) return true;
    if (map != nullptr && accesses.size() == 2 && centres(value)) return true;
    if (map != nullptr && is_rotated_norm(value)) return true;

    if (node.as<ir::MatMul>() != nullptr && accesses.size() == 2) return try_as_epilogue_of_pairs(value);
    if (accesses.size() != 1 || accesses[0].from_data) return false;
    const Access& access = accesses[0];
    if (is_constant_[value] && !is_constant_[access.group]) return false;
    if (map != nullptr) return is_worth_inlining(value, map->body, access);
    if (access.masked) return false;
    if (const auto* reduce = node.as<ir::Reduce>())
      return !reduce->is_ragged && !would_transpose(node, access) && try_to_share_columns(node, access);
    return is_gemm(node) && try_as_epilogue(value, access);
  }

  // One that reads nothing. A table of sines is quicker to read than to compute.
  static bool is_cheap_formula(const Node& node) {
    const std::vector<ir::Instruction>& body = node.as<ir::Map>()->body.instructions;
    const auto is_slow = [](const ir::Instruction& in) { return in.op == ir::Op::Cos && in.type == DType::Float64; };
    return node.operands.empty() && body.size() <= 32 && std::ranges::none_of(body, is_slow);
  }

  // Whether it only takes a mean from a tensor, for a variance and a norm that cannot be one kernel. Each of those is
  // better off reading the tensor.
  bool centres(Value value) const {
    const Node& node = graph_[value];
    const ir::Body& body = node.as<ir::Map>()->body;
    const auto is_mean = [&](Value x) { return follows_reduction_[x] && is_statistic_of(x, node); };
    return body.size() == 3 && body.result().op == ir::Op::Sub && std::ranges::any_of(node.operands, is_mean) &&
           accesses_[value][0].group != accesses_[value][1].group;
  }

  // Whether it is the end of a norm, of which a rotary embedding reads an element and its partner in the same row.
  bool is_rotated_norm(Value value) const {
    const Node& node = graph_[value];
    const std::vector<Access>& accesses = accesses_[value];
    const auto is_in_same_row = [&](const Access& access) {
      return access.group == accesses[0].group && !access.from_data &&
             std::equal(access.index.begin(), access.index.end() - 1, accesses[0].index.begin());
    };
    const Group& group = *groups_[accesses[0].group];  // NOLINT(bugprone-unchecked-optional-access)
    return accesses.size() > 1 && accesses.size() <= 3 && follows_reduction_[value] && node.rank() > 1 &&
           !accesses[0].from_data && std::ranges::all_of(accesses, is_in_same_row) && !group.gemm && !group.columns &&
           node.as<ir::Map>()->body.size() <= 4 && product(graph_[accesses[0].group].shape) == product(node.shape);
  }

  // Each reader is better off with the bytes. So, too, a gather widens only the rows of a table that it reads.
  bool dequantises(Value value, const ir::Body& body) const {
    constexpr int kLongestFormula = 8;
    const Node& node = graph_[value];
    const auto is_weight = [&](Value x) { return is_constant_[x]; };
    const auto is_stored_small = [&](Value x) { return is_weight(x) || ir::is_byte(graph_[x].dtype); };
    if (std::ranges::all_of(node.operands, is_weight)) return widens_bytes(graph_, node);
    return is_float(node.dtype) && body.size() <= kLongestFormula &&
           std::ranges::all_of(node.operands, is_stored_small);
  }

  bool is_worth_inlining(Value value, const ir::Body& body, const Access& access) {
    const Node& node = graph_[value];
    const GroupSize& size = sizes_[access.group];
    if (size.instructions + body.size() > kMostInstructions) return false;
    if (size.loads + static_cast<int>(node.operands.size()) > kMostLoads) return false;
    // Better as its own GEMM's epilogue, if the kernel is another's already or walks its input as pooling does.
    const Group& group = store(access.group);
    if ((group.gemm || (group.columns && group.column_axes.empty())) && is_sole_follower(value)) return false;
    // So too where it makes bytes of sums that would wait in memory for a later GEMM.
    if (ir::is_byte(node.dtype) && latest_gemm_[value] < latest_gemm_[access.group] && is_sole_follower(value))
      return false;
    const Expr visits = visit_count(access);
    if (visits == product(node.shape)) return true;
    // A cast costs its readers less than a pass of its own would.
    if (body.size() == 2 && body.result().op == ir::Op::Cast && body[0].op == ir::Op::Load &&
        graph_[node.operands[0]].as<ir::Input>() != nullptr && !group.gemm && !group.columns)
      return true;
    // Windows with their padding, which several filters read.
    if (group.columns && only_pads(body)) return true;
    // Windows, upsampling, slices and concatenation.
    return (!follows_gemm_[value] || interleaves_sums(node, body)) && !follows_reduction_[value] &&
           estimate(visits) <= 2 * estimate(product(node.shape));
  }

  // As a transposed convolution's bias does. No order of its axes makes it an epilogue.
  bool interleaves_sums(const Node& node, const ir::Body& body) const {
    return std::ranges::any_of(body.instructions, [&](const ir::Instruction& in) {
      if (in.op != ir::Op::Load || !is_gemm(graph_[node.operands[in.target]])) return false;
      const Dims& sums = graph_[node.operands[in.target]].shape;
      return product(sums) == product(node.shape) && !as_affine(flatten_index(in.index, sums), node.shape.size());
    });
  }

  static bool only_pads(const ir::Body& body) {
    const auto moves = [](const ir::Instruction& in) {
      return in.op == ir::Op::Load || in.op == ir::Op::Index || in.op == ir::Op::Constant || in.op == ir::Op::Select;
    };
    return std::ranges::count(body.instructions, ir::Op::Load, &ir::Instruction::op) == 1 &&
           std::ranges::all_of(body.instructions, moves);
  }

  // A longer chain of maps would not fit in the epilogue.
  bool is_sole_follower(Value value, int maps_left = kMostInstructions / 2) const {
    return maps_left > 0 && follows_gemm_[value] && std::ranges::any_of(graph_[value].operands, [&](Value x) {
             return users_[x].size() == 1 && !groups_[x] && (is_gemm(graph_[x]) || is_sole_follower(x, maps_left - 1));
           });
  }

  // How many different indices the access can have.
  Expr visit_count(const Access& access) const {
    std::vector<int> seen;
    Expr count = 1;
    for (const Expr& e : access.index) {
      e.contains([&](const ir::Atom& atom) {
        if (atom.kind == ir::AtomKind::Variable && std::ranges::count(seen, atom.id) == 0) {
          seen.push_back(atom.id);
          count = count * atom.args[0];
        }
        return false;
      });
    }
    return count;
  }

  Expr reduced_count(const Node& reduction) const {
    return product(select_axes(graph_[reduction.operands[0]].shape, reduction.as<ir::Reduce>()->axes));
  }

  // A convolution's result has its channels last, and an output has them first. Only a map transposes in tiles.
  bool would_transpose(const Node& reduction, const Access& access) const {
    const auto is_convolution = [&](Value x) { return graph_[x].as<ir::Conv>() != nullptr; };
    return std::ranges::count(graph_.outputs, access.group) > 0 &&
           product(graph_[access.group].shape) == product(reduction.shape) &&
           std::ranges::any_of(graph_[reduction.operands[0]].operands, is_convolution);
  }

  // A reduction joins a kernel that needs it once a row, and whose rows are as long as its own.
  bool try_to_share_columns(const Node& reduction, const Access& access) {
    Group& group = store(access.group);
    const Dims& shape = graph_[access.group].shape;
    const auto rank = static_cast<int>(shape.size());
    const Expr count = reduced_count(reduction);
    if (group.gemm || uses(access.index, rank) || visit_count(access) != product(reduction.shape)) return false;
    AxisOrder unused_axes;
    for (int axis = 0; axis < rank; ++axis) {
      if (shape[axis] != 1 && !uses(access.index, axis)) unused_axes.push_back(axis);
    }
    if (!unused_axes.empty() && product(select_axes(shape, unused_axes)) != count) return false;
    if (group.columns) return group.columns == count && group.column_axes == unused_axes;
    group.columns = count;
    group.column_axes = unused_axes;
    return true;
  }

  // A map is a GEMM's epilogue if it can be laid out so that each result lands where its input would have.
  bool try_as_epilogue(Value value, const Access& access) {
    Group& group = store(access.group);
    const Dims& shape = graph_[access.group].shape;
    if (group.gemm || group.columns || product(shape) != product(graph_[value].shape)) return false;
    const Expr position = flatten_index(access.index, graph_[value].shape);
    const AxisOrder order = group.order ? *group.order : order_following(position, shape, row_major(shape.size()));
    if (position_in(order, ir::loop_index(shape), shape) != position) return false;
    group.gemm = value;
    group.order = order;
    return true;
  }

  // The same for a map that reads neighbouring sums, as pair_columns makes it.
  bool try_as_epilogue_of_pairs(Value value) {
    const Dims& sums = graph_[value].shape;
    const std::vector<Access>& both = accesses_[value];
    const auto is_plain = [&](const Access& access) {
      return access.group == both[0].group && !access.masked && !access.from_data;
    };
    Group& group = store(both[0].group);
    if (!std::ranges::all_of(both, is_plain) || group.gemm || group.columns || !exact_div(sums[3], 2) ||
        graph_[both[0].group].as<ir::Map>() == nullptr) {
      return false;
    }
    const Expr one = flatten_index(both[0].index, sums);
    const Expr other = flatten_index(both[1].index, sums);
    if (other - one != 1 && one - other != 1) return false;
    const Expr first = other - one == 1 ? one : other;

    const Dims& shape = graph_[both[0].group].shape;
    const AxisOrder order = group.order.value_or(row_major(shape.size()));
    AxisOrder pair_axes = order;
    const auto twin =
        std::ranges::find_if(pair_axes, [&](int axis) { return shape[axis] == 2 && !first.uses_variable(axis); });
    const std::optional<int> twin_axis = twin == pair_axes.end() ? std::nullopt : std::optional(*twin);
    if (twin_axis) pair_axes.erase(twin);
    if (product(select_axes(shape, pair_axes)) * 2 != product(sums) ||
        position_in(pair_axes, ir::loop_index(shape), shape) * 2 != first)
      return false;
    group = {order, value, true, twin_axis};
    return true;
  }

  void read_operands(const Node& node, const Access& access) {
    if (const auto* map = node.as<ir::Map>()) {
      read_loads(map->body, node.operands, access);
    } else if (const auto* attention = node.as<ir::Attention>()) {
      const Dims scores = score_shape(graph_, node);
      read_loads(attention->score, std::span(node.operands).subspan(3), {access.group, ir::loop_index(scores)});
    } else if (node.as<ir::Reduce>() != nullptr) {
      const Expr column = store(access.group).column_index(graph_[access.group].shape);
      record(node.operands[0], {access.group, reduced_index(graph_, node, access.index, column)});
    } else if (node.as<ir::Scan>() != nullptr) {
      record(node.operands[0], access);
    }
  }

  void read_loads(const ir::Body& body, std::span<const Value> operands, const Access& outer) {
    sizes_[outer.group].instructions += body.size();
    sizes_[outer.group].loads += std::max(static_cast<int>(operands.size()) - 1, 0);
    for (const ir::Instruction& in : body.instructions) {
      if (in.op != ir::Op::Load) continue;
      Access access{outer.group, {}, outer.masked || !in.args.empty()};
      access.from_data = outer.from_data || dependencies_of(in).size() > in.args.size();
      if (!access.from_data) {
        for (const Expr& e : in.index) access.index.push_back(substitute_variables(e, outer.index));
      }
      record(operands[in.target], std::move(access));
    }
  }

  void record(Value value, Access access) {
    std::vector<Access>& accesses = accesses_[value];
    const uint64_t key = static_cast<uint64_t>(value) << 32U | static_cast<uint32_t>(access.group);
    for (auto [known, end] = recorded_.equal_range(key); known != end; ++known) {
      Access& other = accesses[known->second];
      if (other.from_data != access.from_data || other.index != access.index) continue;
      other.masked = other.masked && access.masked;
      return;
    }
    recorded_.emplace(key, accesses.size());
    accesses.push_back(std::move(access));
  }

  // A GEMM reads its operands through strides, so the tensor under a view is stored, unless storing the view
  // itself, in the order that the GEMM wants, costs nothing. A routine's operands are treated alike.
  void store_main_operand(Value operand) {
    const Node& node = graph_[operand];
    const Value base = node.is_view() ? node.operands[0] : operand;
    const bool serves_only_this = graph_[base].as<ir::Map>() != nullptr && users_[base].size() == 1 && !groups_[base] &&
                                  product(graph_[base].shape) == product(node.shape);
    if (is_constant_[operand] || (!follows_gemm_[base] && (base == operand || serves_only_this))) {
      store(operand).order = row_major(node.rank());
    } else {
      store(base);
    }
  }

  const ir::Graph& graph_;
  const std::vector<bool>& is_constant_;
  std::vector<std::vector<Value>> users_;
  std::vector<std::optional<Group>> groups_;
  std::vector<GroupSize> sizes_;
  std::vector<std::vector<Access>> accesses_;
  std::unordered_multimap<uint64_t, size_t> recorded_;  // positions in accesses_, by value and group
  std::vector<Value> latest_gemm_;                      // among a value's ancestors
  std::vector<bool> follows_gemm_;
  std::vector<bool> follows_reduction_;
};

}  // namespace

Expr Group::column_index(const Dims& shape) const {
  if (!column_axes.empty()) return position_in(column_axes, ir::loop_index(shape), shape);
  return Expr::variable(static_cast<int>(shape.size()), columns.value_or(1));
}

Dims reduced_index(const ir::Graph& graph, const Node& reduction, Dims index, const Expr& column) {
  const std::vector<int>& axes = reduction.as<ir::Reduce>()->axes;
  const Dims inner = unflatten_index(column, select_axes(graph[reduction.operands[0]].shape, axes));
  for (size_t i = 0; i < axes.size(); ++i) index[axes[i]] = inner[i];
  return index;
}

std::vector<std::optional<Group>> fuse(const ir::Graph& graph, const std::vector<bool>& is_constant) {
  return Fuser(graph, is_constant).run();
}

}  // namespace lw::plan
