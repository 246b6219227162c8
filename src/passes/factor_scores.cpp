// Composes all that a score function reads for each query and key, and takes it apart again by what each part varies
// with. Parts that layers have in common are equal nodes, and are computed once.
#include <algorithm>
#include <cstring>
#include <map>

#include "base/evictable.h"
#include "ir/arithmetic.h"
#include "ir/ops.h"
#include "passes/passes.h"
#include "passes/rewriter.h"
#include "passes/score_mask.h"

namespace lw::passes {
namespace {

using ir::Dims;
using ir::Expr;
using ir::Instruction;
using ir::Op;
using ir::Scalar;
using ir::Value;

bool uses(const Dims& index, int variable) {
  return std::ranges::any_of(index, [&](const Expr& e) { return e.uses_variable(variable); });
}

// A matrix with one value from one diagonal to another, and a second value elsewhere.
struct Band {
  int64_t first = 0;  // column less row
  int64_t last = 0;
  ir::Number inside{0};
  ir::Number outside{0};
};

std::optional<Band> as_band(const Tensor& stored) {
  const size_t rank = stored.shape.size();
  if (rank < 2) return std::nullopt;
  const int64_t rows = stored.shape[rank - 2];
  const int64_t columns = stored.shape[rank - 1];
  if (rows < 2 || columns < 2 || rows * columns != stored.count()) return std::nullopt;
  const Tensor matrix = resident(stored);
  const auto element = static_cast<int64_t>(size_of(matrix.dtype));
  for (int64_t row = 1; row < rows; ++row) {
    const auto* const start = static_cast<const std::byte*>(matrix.data) + row * columns * element;
    if (std::memcmp(start + element, start - columns * element, (columns - 1) * element) != 0) return std::nullopt;
  }
  const auto on_diagonal = [&](int64_t d) {
    return ir::load_element(matrix.data, matrix.dtype, d < 0 ? -d * columns : d);
  };
  Band band{.inside = on_diagonal(0), .outside = on_diagonal(0)};
  const auto is = [&](int64_t d, ir::Number value) { return on_diagonal(d).integer == value.integer; };
  while (band.first > 1 - rows && is(band.first - 1, band.inside)) --band.first;
  while (band.last < columns - 1 && is(band.last + 1, band.inside)) ++band.last;
  band.outside = on_diagonal(band.last < columns - 1 ? columns - 1 : 1 - rows);
  for (int64_t d = 1 - rows; d < columns; ++d) {
    if ((d < band.first || d > band.last) && !is(d, band.outside)) return std::nullopt;
  }
  if (band.first == 1 - rows) band.first = INT64_MIN;
  if (band.last == columns - 1) band.last = INT64_MAX;
  return band;
}

class Factorer {
 public:
  explicit Factorer(const ir::Graph& graph) : graph_(graph), rewriter_(graph), b_(rewriter_.builder()) {}

  ir::Graph run() && {
    return std::move(rewriter_).run([&](Value value) -> std::optional<Value> {
      const ir::Node& node = graph_[value];
      return node.as<ir::Attention>() != nullptr ? std::optional(factor(node)) : std::nullopt;
    });
  }

 private:
  Value factor(const ir::Node& node) {
    std::vector<Value> operands = node.operands;
    for (Value& operand : operands) operand = rewriter_[operand];
    ir::Attention attention = *node.as<ir::Attention>();
    score_ = {
        attention.score, {operands.begin() + 3, operands.end()}, ir::with(node.shape, 3, b_.shape(operands[1])[2])};
    if (product(score_.shape) != 0) {
      compose();
      store_parts(&Factorer::is_term_of_one_token);
      if (std::optional<Score> marked = with_mask_marked(b_, score_, node.dtype)) score_ = *std::move(marked);
      store_parts(&Factorer::is_table_of_distances);
      store_parts(&Factorer::is_shared_and_costly);
    }
    attention.score = score_.body;
    operands.resize(3);
    operands.insert(operands.end(), score_.operands.begin(), score_.operands.end());
    return b_.add(std::move(attention), std::move(operands), node.dtype, node.shape);
  }

  void compose() {
    constexpr int kMostMaps = 200;
    fuel_ = kMostMaps;
    ir::MapBuilder m(b_);
    score_.body =
        m.finish(inline_deeply(m, score_.body, score_.operands, ir::loop_index(score_.shape), {}), score_.operands);
  }

  Scalar inline_deeply(ir::MapBuilder& m, const ir::Body& body, const std::vector<Value>& operands, const Dims& index,
                       std::optional<Scalar> mask) {
    return m.inline_body(
        body, index,
        [&](int operand, const Dims& at, std::optional<Scalar> where) {
          const ir::Node& node = b_[operands[operand]];
          if (!uses(at, kQueryAxis) || !uses(at, kKeyAxis) || is_intricate(at) || --fuel_ < 0)
            return m.load(operands[operand], at, where);
          if (const auto* map = node.as<ir::Map>()) return inline_deeply(m, map->body, node.operands, at, where);
          const std::optional<Band> band = band_of(operands[operand]);
          if (!band) return m.load(operands[operand], at, where);
          const Expr diagonal = at.back() - at[at.size() - 2];
          const Expr is_inside = (band->first == INT64_MIN ? 1 : less_equal(band->first, diagonal)) *
                                 (band->last == INT64_MAX ? 1 : less_equal(diagonal, band->last));
          return m.select(m.condition(is_inside), m.constant(band->inside, node.dtype),
                          m.constant(band->outside, node.dtype));
        },
        mask);
  }

  std::optional<Band> band_of(Value value) {
    const auto [entry, is_new] = bands_.try_emplace(value);
    if (const auto* constant = b_[value].as<ir::Constant>(); is_new && constant != nullptr)
      entry->second = as_band(constant->tensor);
    return entry->second;
  }

  // What each instruction depends on.
  struct Reach {
    explicit Reach(const Score& score) {
      for (int axis = 0; axis < 4; ++axis) axes.at(axis) = score.varies_along(axis);
      const auto of = [&](auto is_source) { return depends_on(score.body, is_source); };
      product = of([](const Instruction& in) { return in.op == Op::Accumulator || in.op == Op::Unmasked; });
      loads = of([](const Instruction& in) { return in.op == Op::Load; });
      costly = of(is_costly);
      const Dims index = ir::loop_index(score.shape);
      const Dims by_distance = ir::with(
          index, kKeyAxis, index[kQueryAxis] + Expr::variable(kKeyAxis, ir::kLargestCount) - score.shape[kQueryAxis]);
      more_than_distance = of([&](const Instruction& in) {
        return std::ranges::any_of(
            in.index, [&](const Expr& e) { return substitute_variables(e, by_distance).uses_variable(kQueryAxis); });
      });
    }

    std::array<std::vector<bool>, 4> axes;
    std::vector<bool> product;
    std::vector<bool> loads;
    std::vector<bool> costly;
    std::vector<bool> more_than_distance;
  };

  // A gather, or a function that takes many instructions.
  static bool is_costly(const Instruction& in) {
    return (in.op == Op::Load && dependencies_of(in).size() > in.args.size()) ||
           (in.op >= Op::Sqrt && in.op < Op::IsNan) || in.op == Op::Pow;
  }

  bool is_term_of_one_token(const Reach& reach, int id) const {
    const bool has_both = reach.axes[kQueryAxis][id] && reach.axes[kKeyAxis][id];
    return !has_both && (reach.loads[id] || reach.costly[id]) &&
           (score_.body[id].op != Op::Load || is_costly(score_.body[id]));
  }

  bool is_table_of_distances(const Reach& reach, int id) const {
    return reach.axes[kKeyAxis][id] && reach.axes[kQueryAxis][id] && !reach.more_than_distance[id] && reach.costly[id];
  }

  bool is_shared_and_costly(const Reach& reach, int id) const {
    const auto is_shared = [&](int axis) { return score_.shape[axis] != 1 && !reach.axes.at(axis)[id]; };
    return is_costly(score_.body[id]) && (is_shared(0) || is_shared(kHeadAxis));
  }

  // Turns the last instructions that are wanted into loads of maps of their own.
  void store_parts(bool (Factorer::*is_wanted)(const Reach&, int) const) {
    const Reach reach(score_);
    Score rest = score_;
    std::vector<bool> is_needed(score_.body.size());
    is_needed.back() = true;
    for (int id = score_.body.size() - 1; id >= 0; --id) {
      if (!is_needed[id]) continue;
      if (!reach.product[id] && score_.body[id].op != Op::CheckedIndex && (this->*is_wanted)(reach, id)) {
        rest.body.instructions[id] = store(reach, id, rest.operands);
        continue;
      }
      for (const int used : dependencies_of(score_.body[id])) is_needed[used] = true;
    }
    ir::MapBuilder m(b_);
    score_.body = m.finish(rest.inline_into(m), score_.operands);
  }

  // Gives the load.
  Instruction store(const Reach& reach, int id, std::vector<Value>& operands) {
    Dims shape = score_.shape;
    Dims at = ir::loop_index(shape);
    for (int axis = 0; axis < 4; ++axis) {
      if (reach.axes.at(axis)[id]) continue;
      shape[axis] = 1;
      at[axis] = 0;
    }
    const Expr queries = shape[kQueryAxis];
    const bool is_by_distance = is_table_of_distances(reach, id);
    if (is_by_distance) {
      shape = {shape[0], shape[1], 1, queries + shape[kKeyAxis]};
      at = {at[0], at[1], 0, at[kKeyAxis] - at[kQueryAxis] + queries};
    }
    // Without queries or without keys, no distance exists.
    Expr exists = 1;
    for (const int axis : {kQueryAxis, kKeyAxis}) exists = exists * (is_by_distance ? less(0, score_.shape[axis]) : 1);
    operands.push_back(b_.map(shape, [&](ir::MapBuilder& m, Dims index) {
      if (is_by_distance) index[kKeyAxis] = max(index[kKeyAxis], 1) - queries;
      return score_.inline_into(m, index, id, m.condition(exists));
    }));
    return {.op = Op::Load, .type = score_.body[id].type, .index = at, .target = static_cast<int>(operands.size()) - 1};
  }

  const ir::Graph& graph_;
  Rewriter rewriter_;
  ir::Builder& b_;
  Score score_;
  int fuel_ = 0;
  std::map<Value, std::optional<Band>> bands_;
};

}  // namespace

ir::Graph factor_scores(const ir::Graph& graph) { return Factorer(graph).run(); }

}  // namespace lw::passes
