#include "plan/concatenation.h"

#include <algorithm>
#include <set>

namespace lw::plan {
namespace {

using ir::Dims;
using ir::Expr;
using ir::Op;

// Where a buffer of rows of `width` is to lie.
struct Part {
  BufferId buffer = 0;
  Expr width;
  Expr start;
  size_t first_cut = 0;
  size_t last_cut = 0;
};

class Joiner {
 public:
  Joiner(Plan& plan, const Concatenation& whole) : plan_(plan), whole_(whole) {}

  void run(size_t position) {
    const Kernel map = plan_.steps[position].kernel();
    // One kernel computes the rest, so that must be in one piece.
    size_t first = 0;
    size_t last = whole_.cuts.size() - 1;
    const std::vector<Part> parts = find_parts(map);
    for (const Part& part : parts) {
      if (part.first_cut == first && try_to_move(part)) first = part.last_cut;
    }
    for (auto part = parts.rbegin(); part != parts.rend(); ++part) {
      if (first < last && part->last_cut == last && try_to_move(*part)) last = part->first_cut;
    }
    if (first == last) {
      plan_.steps.erase(plan_.steps.begin() + static_cast<ptrdiff_t>(position));
    } else if (last - first + 1 < whole_.cuts.size()) {
      const Expr width = whole_.cuts[last] - whole_.cuts[first];
      const Kernel rest = between(std::get<Kernel>(plan_.steps[position].work), first, last);
      const Expr element = Expr::variable(kColumn, whole_.rows * width);
      plan_.steps[position].work =
          rest.reindexed(1, whole_.rows * width, unflatten_index(element, Dims{whole_.rows, width}));
    }
  }

 private:
  Kernel between(const Kernel& map, size_t first, size_t last) const {
    const Dims shape{whole_.rows, whole_.cuts[last] - whole_.cuts[first]};
    const Dims index = ir::loop_index(shape);
    return map.reindexed(shape[0], shape[1], {0, index[0] * whole_.cuts.back() + whole_.cuts[first] + index[1]});
  }

  // A tensor that was split may come in several pieces.
  std::vector<Part> find_parts(const Kernel& map) const {
    std::vector<Part> parts;
    for (size_t cut = 0; cut + 1 < whole_.cuts.size(); ++cut) {
      const Kernel piece = between(map, cut, cut + 1);
      if (!piece.body.is_view()) continue;
      const std::optional<Expr> width = exact_div(plan_.buffers[piece.reads[0]].count, whole_.rows);
      if (!width) continue;
      const Expr start =
          whole_.cuts[cut] + piece.index()[kRow] * *width + piece.index()[kColumn] - piece.body.result().index[0];
      if (!parts.empty() && parts.back().buffer == piece.reads[0] && parts.back().start == start &&
          parts.back().last_cut == cut) {
        ++parts.back().last_cut;
      } else {
        parts.push_back({piece.reads[0], *width, start, cut, cut + 1});
      }
    }
    std::erase_if(parts, [&](const Part& part) {
      return part.start != whole_.cuts[part.first_cut] || part.start + part.width != whole_.cuts[part.last_cut];
    });
    return parts;
  }

  bool try_to_move(const Part& part) {
    const Buffer& from = plan_.buffers[part.buffer];
    const Buffer& to = plan_.buffers[whole_.buffer];
    const auto unit = static_cast<int64_t>(16 / size_of(to.dtype));
    if (from.kind != BufferKind::Intermediate || from.dtype != to.dtype || from.narrowed != to.narrowed ||
        from.count == 0 || !exact_div(part.start, unit) || !exact_div(whole_.cuts.back(), unit)) {
      return false;
    }
    std::vector<std::pair<size_t, Step>> changed;
    for (size_t i = 0; i < plan_.steps.size(); ++i) {
      const Step& step = plan_.steps[i];
      if (std::ranges::count(step.reads(), part.buffer) + std::ranges::count(step.writes(), part.buffer) == 0) continue;
      if (!std::visit([&](auto& work) { return move(part, work); }, changed.emplace_back(i, step).second.work))
        return false;
    }
    for (auto& [i, step] : changed) plan_.steps[i] = std::move(step);
    plan_.buffers[part.buffer] = {.count = 0};
    return true;
  }

  // A position that was moved before has its row as a term.
  static Expr row_of(const Expr& position, const Expr& width) {
    for (const ir::Term& term : position.terms()) {
      const Expr row(term.factors.back());
      const Expr column = position - row * width;
      if (less_equal(0, column) == 1 && less(column, width) == 1) return row;
    }
    return floor_div(position, width);
  }

  Expr moved(const Part& part, const Expr& position) const {
    const Expr skipped = whole_.rows == 1 ? 0 : row_of(position, part.width) * (whole_.cuts.back() - part.width);
    return position + skipped + part.start;
  }

  // A concatenation may be a part of the next, and a move can double a position's formula.
  bool move(const Part& part, Expr& position) const {
    position = moved(part, position);
    return !is_intricate(Dims{position});
  }

  bool move(const Part& part, View& view) const {
    if (view.buffer != part.buffer) return true;
    const Dims index = ir::loop_index(view.shape);
    Expr position = view.offset;
    for (size_t axis = 0; axis < index.size(); ++axis) position = position + index[axis] * view.strides.at(axis);
    const std::optional<View> other =
        strided_view(whole_.buffer, moved(part, position), {view.shape.begin(), view.shape.end()});
    if (!other || (is_aligned(plan_, view) && !is_aligned(plan_, *other))) return false;
    view = *other;
    return true;
  }

  bool move_reads(const Part& part, Kernel& kernel) const {
    for (ir::Instruction& in : kernel.body.instructions) {
      const bool is_access = in.op == Op::Load || in.op == Op::Store;
      if (is_access && kernel.reads[in.target] == part.buffer && !move(part, in.index[0])) return false;
    }
    std::ranges::replace(kernel.reads, part.buffer, whole_.buffer);
    return true;
  }

  bool move(const Part& part, Kernel& kernel) const {
    if (kernel.output == part.buffer) {
      kernel.output = whole_.buffer;
      if (!move(part, kernel.position)) return false;
    }
    return move_reads(part, kernel);
  }

  // Filters are dense.
  bool move(const Part& part, Gemm& gemm) const {
    return !(gemm.conv && gemm.right.buffer == part.buffer) && move(part, gemm.left) && move(part, gemm.right) &&
           move(part, gemm.epilogue);
  }

  bool move(const Part& part, Attention& attention) const {
    return move(part, attention.queries) && move(part, attention.keys) && move(part, attention.values) &&
           move(part, attention.output) && move_reads(part, attention.score);
  }

  static bool move(const Part& /*part*/, Routine& /*routine*/) { return false; }

  Plan& plan_;
  const Concatenation& whole_;
};

}  // namespace

std::optional<Concatenation> as_concatenation(const ir::Body& body, BufferId buffer, const Dims& shape,
                                              const AxisOrder& order) {
  std::set<int> axes;
  std::set<int64_t> starts{0};
  for (const ir::Instruction* in = &body.result(); in->op == Op::Select; in = &body[in->args[2]]) {
    if (body[in->args[0]].op != Op::Index) return std::nullopt;
    body[in->args[0]].index[0].contains([&](const ir::Atom& atom) {
      if (atom.kind == ir::AtomKind::Variable) axes.insert(atom.id);
      if (atom.kind != ir::AtomKind::NonNegative) return false;
      const int64_t constant = atom.args[0].constant_term();
      starts.insert(constant < 0 ? -constant : constant + 1);
      return false;
    });
  }
  const auto axis = axes.size() == 1 ? std::ranges::find(order, *axes.begin()) : order.end();
  if (axis == order.end() || shape[*axis].constant() <= *starts.rbegin()) return std::nullopt;
  const Expr inner = product(select_axes(shape, {axis + 1, order.end()}));
  Concatenation found{buffer, product(select_axes(shape, {order.begin(), axis}))};
  for (const int64_t start : starts) found.cuts.push_back(inner * start);
  found.cuts.push_back(inner * shape[*axis]);
  return found.rows * inner == 0 ? std::nullopt : std::optional(found);
}

void store_parts_in_place(Plan& plan, const Concatenation& concatenation) {
  // Its map may have moved into another kernel.
  const auto step = std::ranges::find(plan.steps, concatenation.buffer, &Step::output);
  if (step != plan.steps.end()) Joiner(plan, concatenation).run(step - plan.steps.begin());
}

}  // namespace lw::plan
