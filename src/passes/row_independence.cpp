// The model at one row is the standard. A node is independent if, at any number of rows, it computes for row r just
// what it computes at one row, from row r of its operands.
#include "passes/row_independence.h"

#include <algorithm>
#include <unordered_set>

namespace lw::passes {
namespace {

using ir::Dims;
using ir::Expr;
using ir::Node;
using ir::Value;

// The axis has the size outer * rows * inner, with the row's number in the middle.
struct RowAxis {
  int axis = 0;
  Expr outer = 1;
  Expr inner = 1;

  bool operator==(const RowAxis&) const = default;
};

class Prover {
 public:
  Prover(const ir::Graph& graph, std::vector<int> sizes)
      : graph_(graph),
        sizes_(std::move(sizes)),
        rows_(Expr::size(sizes_[0])),
        axes_(graph.size()),
        counts_rows_(graph.size_names.size()) {
    for (const int id : sizes_) counts_rows_[id] = true;
  }

  RowIndependence run() && {
    for (Value value = 0; value < graph_.size(); ++value) {
      if (!follow(value)) return refuse(text("{} does not treat each row by itself", graph_[value].origin));
    }
    for (const ir::Requirement& requirement : graph_.requirements) {
      if (!is_unchanged_in_all_cases(requirement.condition))
        return refuse(text("{} limits the number of rows", requirement.origin));
    }
    for (const Value output : graph_.outputs) {
      if (axes_[output] == RowAxis{}) continue;
      return refuse(text("the output of {} does not have the rows as its first axis", graph_[output].origin));
    }
    RowIndependence proof{.sizes = sizes_};
    for (const Value input : graph_.inputs) proof.inputs_with_rows.push_back(axes_[input].has_value());
    return proof;
  }

 private:
  static RowIndependence refuse(std::string obstacle) { return {.obstacle = std::move(obstacle)}; }

  Expr with_rows(const Expr& e, const Expr& rows, std::span<const Expr> variables = {}) const {
    return substitute(e, [&](const ir::Atom& atom) -> std::optional<Expr> {
      if (atom.kind == ir::AtomKind::Variable) return variables[atom.id];
      if (atom.kind == ir::AtomKind::Size && counts_rows_[atom.id]) return rows;
      return std::nullopt;
    });
  }

  // One row needs no proof. Two or more lets what guards against broadcasting a single row simplify away.
  bool holds_for_any_rows(const std::function<bool(const Expr& rows)>& claim) const {
    return claim(rows_) || claim(rows_ + 2);
  }

  bool is_unchanged(const Expr& e) const {
    return holds_for_any_rows([&](const Expr& rows) { return with_rows(e, rows) == with_rows(e, 1); });
  }

  // A condition such as "not empty" is decided only once each other size is known to be 0 or to be more.
  bool is_unchanged_in_all_cases(const Expr& condition, int first_size = 0, int splits_left = 4) const {
    if (is_unchanged(condition)) return true;
    for (int id = first_size; splits_left > 0 && id < std::ssize(graph_.size_names); ++id) {
      const auto is_it = [&](const ir::Atom& atom) { return atom.kind == ir::AtomKind::Size && atom.id == id; };
      if (counts_rows_[id] || !condition.contains(is_it)) continue;
      return std::ranges::all_of(std::array{Expr(0), Expr::size(id) + 1}, [&](const Expr& value) {
        const auto assume = [&](const ir::Atom& atom) { return is_it(atom) ? std::optional(value) : std::nullopt; };
        return is_unchanged_in_all_cases(substitute(condition, assume), id + 1, splits_left - 1);
      });
    }
    return false;
  }

  // False unless at most one axis grows with the rows, and that in proportion.
  bool find_axis(const Dims& shape, std::optional<RowAxis>& found) const {
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (is_unchanged(shape[axis])) continue;
      const Expr each = with_rows(shape[axis], 1);
      const auto is_in_proportion = [&](const Expr& rows) { return with_rows(shape[axis], rows) == rows * each; };
      if (found || !holds_for_any_rows(is_in_proportion)) return false;
      found = RowAxis{axis, 1, each};
    }
    return true;
  }

  bool follow(Value value) {
    const Node& node = graph_[value];
    std::optional<RowAxis>& own = axes_[value];
    if (!find_axis(node.shape, own)) return false;
    if (node.as<ir::Input>() != nullptr) return !own || own == RowAxis{};
    if (node.as<ir::Constant>() != nullptr) return true;
    if (const auto* map = node.as<ir::Map>()) return follow_map(node, map->body, own);
    if (node.is_routine()) return follow_routine(node, own);

    const auto operand = [&](int i) { return axes_[node.operands[i]]; };
    own = operand(0);
    if (const auto* reduce = node.as<ir::Reduce>()) return !own || std::ranges::count(reduce->axes, own->axis) == 0;
    if (const auto* scan = node.as<ir::Scan>()) return !own || own->axis != scan->axis;
    if (const auto* conv = node.as<ir::Conv>()) return !operand(1) && follow_convolution(*conv, own);
    // GEMMs pair their operands along the first two axes, and each row of the left one stands by itself.
    const std::optional<RowAxis> paired = own && own->axis < 2 ? own : std::nullopt;
    if (own && own->axis == 3) return false;
    if (const auto* attention = node.as<ir::Attention>()) {
      const Dims scores = score_shape(graph_, node);
      return operand(1) == paired && operand(2) == paired &&
             keeps_to_its_row(attention->score, std::span(node.operands).subspan(3), scores, own);
    }
    if (const std::optional<RowAxis> right = operand(1); !own && right && right->axis == 2) {
      own = RowAxis{3, right->outer, right->inner};
      return true;
    }
    return operand(1) == paired;
  }

  // `own` starts as the images' axis. A row must have whole volumes.
  bool follow_convolution(const ir::Conv& conv, std::optional<RowAxis>& own) const {
    if ((own && own->axis != 0) || conv.has_size([&](const Expr& size) { return !is_unchanged(size); })) return false;
    if (!own || !conv.depth) return true;
    const std::optional<Expr> volumes = exact_div(own->inner, conv.depth->planes);
    if (volumes) own->inner = *volumes * conv.depth->result_planes;
    return volumes.has_value();
  }

  // Only the first axis may grow with the rows, and every operand must have them at the same place in it.
  bool follow_routine(const Node& node, std::optional<RowAxis>& own) const {
    const std::optional<RowAxis>& first = axes_[node.operands[0]];
    if (own.has_value() != first.has_value() || (own && (own->axis != 0 || first->axis != 0))) return false;
    own = first;
    const std::span<const Value> with_rows = node.operands_with_rows();
    return std::ranges::all_of(with_rows, [&](Value operand) { return axes_[operand] == first; }) &&
           std::ranges::none_of(std::span(node.operands).subspan(with_rows.size()),
                                [&](Value operand) { return axes_[operand].has_value(); });
  }

  // The shape does not tell where in a folded axis the row's number lies, so this tries where the operands have it.
  bool follow_map(const Node& node, const ir::Body& body, std::optional<RowAxis>& own) const {
    if (!own) return keeps_to_its_row(body, node.operands, node.shape, own);
    const auto stride_of = [&](const Dims& shape, int axis) {
      return with_rows(product(std::span(shape).subspan(axis + 1)), 1);
    };
    const Expr each = own->inner;
    Dims inners{each, 1};
    for (const Value operand : node.operands) {
      const std::optional<RowAxis>& source = axes_[operand];
      if (!source) continue;
      inners.push_back(source->inner);
      const Expr stride = stride_of(node.shape, own->axis);
      if (stride == 0) continue;
      if (auto inner = exact_div(source->inner * stride_of(graph_[operand].shape, source->axis), stride))
        inners.push_back(*inner);
    }
    return std::ranges::any_of(inners, [&](const Expr& inner) {
      const std::optional<Expr> outer = inner == 0 ? std::nullopt : exact_div(each, inner);
      if (!outer) return false;
      own = RowAxis{own->axis, *outer, inner};
      return keeps_to_its_row(body, node.operands, node.shape, own);
    });
  }

  bool keeps_to_its_row(const ir::Body& body, std::span<const Value> operands, const Dims& shape,
                        const std::optional<RowAxis>& own) const {
    Dims extents;
    for (const Expr& size : shape) extents.push_back(with_rows(size, 1));
    if (own) extents[own->axis] = own->inner;
    extents.push_back(own ? own->outer : 1);
    const Dims local = ir::loop_index(extents);

    const auto index_at = [&](const Expr& rows, const Expr& row) {
      Dims index = local;
      if (own) index[own->axis] = (local.back() * rows + row) * own->inner + local[own->axis];
      return index;
    };
    const Dims lone_index = index_at(1, 0);
    const auto agrees = [&](const Expr& e, const std::optional<RowAxis>& source) {
      const Expr lone = with_rows(e, 1, lone_index);
      return holds_for_any_rows([&](const Expr& rows) {
        const Expr row = Expr::variable(static_cast<int>(local.size()), rows);
        const Expr actual = with_rows(e, rows, index_at(rows, row));
        if (!source) return actual == lone;
        const Expr outer = source->outer == 1 ? 0 : floor_div(lone, source->inner);
        return actual == lone + (outer * (rows - 1) + row) * source->inner;
      });
    };

    for (const ir::Instruction& in : body.instructions) {
      const std::optional<RowAxis> source = in.op == ir::Op::Load ? axes_[operands[in.target]] : std::nullopt;
      if (source && !own) return false;
      for (int axis = 0; axis < std::ssize(in.index); ++axis) {
        if (!agrees(in.index[axis], source && source->axis == axis ? source : std::nullopt)) return false;
      }
    }
    return true;
  }

  const ir::Graph& graph_;
  std::vector<int> sizes_;
  Expr rows_;
  std::vector<std::optional<RowAxis>> axes_;  // by value; nothing for one that all rows share
  std::vector<bool> counts_rows_;             // by size
};

RowIndependence try_with(const ir::Graph& graph, std::vector<int> sizes) {
  try {
    return Prover(graph, std::move(sizes)).run();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::InvalidModel && error.kind() != ErrorKind::Unsupported) throw;
    return {.obstacle = "its sizes are too large to reason about"};
  }
}

}  // namespace

RowIndependence prove_rows_independent(const ir::Graph& graph) {
  if (graph.random_key) return {.obstacle = "it draws random numbers"};
  std::vector<int> leading;
  std::unordered_set<int> seen;
  for (const Value input : graph.inputs) {
    const ir::Atom* size = graph[input].rank() > 0 ? graph[input].shape[0].as_atom() : nullptr;
    if (size != nullptr && seen.insert(size->id).second) leading.push_back(size->id);
  }
  if (leading.empty()) return {.obstacle = "no input has a free first axis"};

  // Exporters often give each input's first axis a name of its own.
  constexpr size_t kMostTries = 16;
  RowIndependence together = try_with(graph, leading);
  for (size_t i = 0; !together.holds() && leading.size() > 1 && i < std::min(leading.size(), kMostTries); ++i) {
    if (RowIndependence alone = try_with(graph, {leading[i]}); alone.holds()) return alone;
  }
  return together;
}

}  // namespace lw::passes
