// A map that makes each result from two columns of a matmul can be its epilogue if those columns are neighbours.
#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "ir/ops.h"
#include "passes/passes.h"
#include "passes/weight_rows.h"

namespace lw::passes {
namespace {

using ir::Dims;
using ir::Expr;
using ir::Op;
using ir::Scalar;
using ir::Value;

struct Read {
  Value projection = 0;
  Expr position;

  bool operator==(const Read&) const = default;
};

// An element of a map, through all the maps back to the projections. Operand -1 - i stands for the ith read.
struct Formula {
  ir::Body body;
  std::vector<Value> operands;
  std::vector<Read> reads;
  std::set<Value> inner;  // the maps on the way
};

// How a map's elements lie in a projection: its axes, outermost first, make the rows and then `width` of the columns.
struct Alignment {
  std::vector<int> order;
  Expr width;
  Expr gap;  // the columns that are left out after each run of the last axis, where heads of several kinds take turns

  Expr position(const Dims& index, const Dims& shape) const {
    Expr sum;
    for (const int axis : order) sum = sum * shape[axis] + index[axis];
    return sum;
  }

  // From its first column on.
  Expr in_projection(const Dims& index, const Dims& shape, const Expr& columns) const {
    const Expr own = position(index, shape);
    const Expr skipped = gap == 0 ? 0 : floor_div(mod(own, width), shape.back()) * gap;
    return own + floor_div(own, width) * (columns - width) + skipped;
  }

  bool operator==(const Alignment&) const = default;

  // The row and the column stay apart where they can, or the index of a table of positions would depend on the head.
  Dims index(const Expr& row, const Expr& column, const Dims& shape) const {
    Dims sizes;
    for (const int axis : order) sizes.push_back(shape[axis]);
    const std::span all(sizes);
    size_t outer = 0;
    while (outer < all.size() && product(all.subspan(outer)) != width) ++outer;
    const bool is_apart = outer < all.size();
    Dims sorted = is_apart ? unflatten_index(row, all.first(outer)) : unflatten_index(row * width + column, all);
    if (is_apart) std::ranges::copy(unflatten_index(column, all.subspan(outer)), std::back_inserter(sorted));
    Dims own(shape.size());
    for (size_t i = 0; i < order.size(); ++i) own[order[i]] = sorted[i];
    return own;
  }
};

// The product of two projections, or of two halves of one, after any activation.
struct Gate {
  Formula formula;
  Alignment alignment;
  std::array<Expr, 2> starts;  // the first column of each read
};

// Of each head from `start` on, the first `rotated` columns are blocks whose two halves are mixed. The formula of each
// half is over the map's axes, and then the block and the place in the half, which stand for the last of those.
struct Rotation {
  Value map = 0;
  std::array<Formula, 2> halves;
  Read first;  // of the two reads
  Alignment alignment;
  Expr start;
  int64_t block = 0;
  int64_t rotated = 0;
  int64_t head = 0;

  bool has(Value value) const {
    return value == map || halves[0].inner.contains(value) || halves[1].inner.contains(value);
  }
  Expr heads() const { return floor_div(alignment.width, head); }
  Expr pitch() const { return alignment.gap + head; }
  Expr any_column() const {
    return start + flatten_index(ir::loop_index(Dims{heads(), rotated}), Dims{heads(), pitch()});
  }
  // Counting in units of so many columns.
  Expr covers(const Expr& column, int64_t unit = 1) const {
    const Expr own = column - floor_div(start, unit);
    const Expr step = floor_div(pitch(), unit);
    return less_equal(0, own) * less(own, heads() * step) * less(mod(own, step), rotated / unit);
  }
};

class Pairer {
 public:
  explicit Pairer(const ir::Graph& graph)
      : graph_(graph), users_(ir::users_of(graph)), rewriter_(graph), b_(rewriter_.builder()), sources_(graph.size()) {
    for (const Value output : graph.outputs) users_[output].push_back(graph.size());
    for (Value value = 0; value < graph.size(); ++value) forms_.push_back(weight_form(graph, rewriter_, value));
    for (Value value = 0; value < graph.size(); ++value) visit(value);
    std::erase_if(rotations_, [&](const auto& entry) { return !can_rotate_in_place(entry.first, entry.second); });
    for (const auto& [projection, rotations] : rotations_) {
      for (const Rotation& rotation : rotations) rotated_[rotation.map] = &rotation;
    }
  }

  ir::Graph run() && {
    return std::move(rewriter_).run([&](Value value) -> std::optional<Value> {
      if (const auto gate = gates_.find(value); gate != gates_.end()) return build_gate(value, gate->second);
      if (const auto rotation = rotated_.find(value); rotation != rotated_.end()) return view_of(*rotation->second);
      const auto rotations = rotations_.find(value);
      return rotations == rotations_.end() ? std::nullopt : std::optional(build_rotations(value, rotations->second));
    });
  }

 private:
  bool is_matmul_by_weights(Value value) const {
    const ir::Node& node = graph_[value];
    return forms_[value] && is_float(node.dtype) && !rewriter_.is_constant(node.operands[0]) && node.shape[3] != 0;
  }

  // A projection is a matmul by weights, or the one map that adds a bias to that. Gives the matmul.
  std::optional<Value> matmul_of(Value value) const {
    const ir::Node& node = graph_[value];
    if (is_matmul_by_weights(value)) return value;
    const auto* map = node.as<ir::Map>();
    if (map == nullptr || map->body.size() != 3 || map->body.result().op != Op::Add || node.operands.size() != 2)
      return std::nullopt;
    const int side = rewriter_.is_constant(node.operands[0]) ? 1 : 0;
    const Value matmul = node.operands[side];
    const Dims& sums = graph_[matmul].shape;
    const bool adds_bias =
        is_matmul_by_weights(matmul) && users_[matmul].size() == 1 && rewriter_.is_constant(node.operands[1 - side]) &&
        node.rank() > 0 && node.shape.back() == sums[3] && product(node.shape) == product(sums) &&
        flatten_index(map->body[side].index, sums) == flatten_index(ir::loop_index(node.shape), node.shape);
    return adds_bias ? std::optional(matmul) : std::nullopt;
  }

  const ir::Node& matmul(Value projection) const { return graph_[matmul_of(projection).value()]; }
  const Expr& rows_of(Value projection) const { return matmul(projection).shape[2]; }
  const Expr& columns_of(Value projection) const { return matmul(projection).shape[3]; }

  void visit(Value value) {
    constexpr size_t kMostSources = 2;
    const ir::Node& node = graph_[value];
    if (matmul_of(value)) {
      sources_[value] = {value};
      return;
    }
    if (node.as<ir::Map>() == nullptr || node.rank() == 0 || node.rank() > 5) return;
    std::set<Value> sources;
    size_t paths = 0;
    for (const Value operand : node.operands) {
      sources.insert(sources_[operand].begin(), sources_[operand].end());
      paths += sources_[operand].size();
    }
    const bool has_one_input = std::ranges::all_of(sources, [&](Value source) {
      const ir::Node& first = matmul(*sources.begin());
      return matmul(source).operands[0] == first.operands[0] &&
             matmul(source).least_precision() == first.least_precision() &&
             forms_[matmul_of(source).value()] == forms_[matmul_of(*sources.begin()).value()];
    });
    if (sources.empty() || sources.size() > kMostSources || !has_one_input) return;
    sources_[value] = std::move(sources);
    const auto loads = std::ranges::count(node.as<ir::Map>()->body.instructions, Op::Load, &ir::Instruction::op);
    const bool may_join = paths > 1 || loads > std::ssize(node.operands);
    if (may_join && (find_gate(value) || find_rotation(value))) sources_[value].clear();
  }

  Scalar compose(ir::BodyBuilder& m, Formula& formula, Value value, const Dims& index, std::optional<Scalar> mask) {
    const ir::Node& node = graph_[value];
    if (sources_[value].empty()) return m.load_operand(value, node.dtype, index, mask);
    if (sources_[value].contains(value)) {
      if (mask && m.as_expr(*mask) != Expr(1)) fuel_ = -1;
      const Read read{value, flatten_index(index, node.shape)};
      auto found = std::ranges::find(formula.reads, read);
      if (found == formula.reads.end()) found = formula.reads.insert(found, read);
      return m.load_operand(-1 - static_cast<int>(found - formula.reads.begin()), node.dtype, {});
    }
    if (is_intricate(index)) fuel_ = -1;
    if (--fuel_ < 0) return m.load_operand(value, node.dtype, index, mask);
    formula.inner.insert(value);
    const auto load = [&](int operand, const Dims& at, std::optional<Scalar> where) {
      return compose(m, formula, node.operands[operand], at, where);
    };
    return m.inline_body(node.as<ir::Map>()->body, index, load, mask);
  }

  // Nothing unless the element always needs the same so many sums.
  std::optional<Formula> formula_of(Value map, const Dims& index, size_t sums = 2) {
    constexpr int kMostMaps = 48;
    fuel_ = kMostMaps;
    ir::BodyBuilder m;
    Formula formula;
    const Scalar element = compose(m, formula, map, index, {});
    formula.inner.erase(map);
    if (fuel_ < 0 || formula.reads.size() != sums) return std::nullopt;
    formula.body = m.finish(element, formula.operands);
    return formula;
  }

  // Whether nothing else needs the maps on the way to `last`.
  bool are_private(const std::set<Value>& maps, Value last) const {
    return std::ranges::all_of(maps, [&](Value map) {
      return std::ranges::all_of(users_[map], [&](Value user) { return user == last || maps.contains(user); });
    });
  }

  // Where element `index` of a map is at column `start` and on of the read's projection: the alignment, and that start.
  std::optional<std::pair<Alignment, Expr>> align(Value map, const Dims& index, const Read& read) const {
    const Dims& shape = graph_[map].shape;
    const std::optional<Expr> width = exact_div(product(shape), rows_of(read.projection));
    if (!width || !width->constant() || *width == 0) return std::nullopt;
    const Expr& columns = columns_of(read.projection);
    const Expr runs = exact_div(*width, shape.back()).value_or(1);
    for (const Expr& gap : {Expr(0), exact_div(columns - *width, runs).value_or(0)}) {
      Alignment alignment{std::vector<int>(shape.size()), *width, gap};
      std::iota(alignment.order.begin(), alignment.order.end(), 0);
      do {
        const Expr start = read.position - alignment.in_projection(index, shape, columns);
        if (start.constant() >= 0 && (start + *width + (runs - 1) * gap).constant() <= columns.constant() &&
            (gap == 0 || (runs != 1 && alignment.order.back() + 1 == std::ssize(shape))))
          return std::pair(alignment, start);
      } while (std::ranges::next_permutation(alignment.order).found);
    }
    return std::nullopt;
  }

  bool find_gate(Value map) {
    const Dims index = ir::loop_index(graph_[map].shape);
    std::optional<Formula> formula = formula_of(map, index);
    if (!formula) return false;
    const std::vector<Read>& reads = formula->reads;
    const auto first = align(map, index, reads[0]);
    const auto second = align(map, index, reads[1]);
    if (!first || !second || first->first != second->first || first->first.gap != 0) return false;
    const int64_t uses = reads[0].projection == reads[1].projection ? 2 : 1;
    std::set<Value> replaced = formula->inner;
    for (const Read& read : reads) {
      if (columns_of(read.projection) != first->first.width * uses) return false;
      replaced.insert(read.projection);
    }
    if (!are_private(replaced, map)) return false;
    gates_[map] = {*std::move(formula), first->first, {first->second, second->second}};
    return true;
  }

  // Rotary embeddings mix halves or neighbours, of a head or of a part that is then joined to its rest.
  bool find_rotation(Value map) {
    const auto features_of = [&](Value x) {
      return graph_[x].rank() == 0 ? 0 : graph_[x].shape.back().constant().value_or(0);
    };
    const auto rotates = [&](int64_t rotated) {
      return rotated > 0 && rotated % 2 == 0 &&
             (find_rotation(map, rotated, rotated) || find_rotation(map, rotated, 2));
    };
    const auto is_rotated_part = [&](Value x) { return features_of(x) < features_of(map) && rotates(features_of(x)); };
    const auto joins_it_to_more = [&](Value user) {
      return user < graph_.size() && graph_[user].as<ir::Map>() != nullptr && features_of(user) > features_of(map) &&
             graph_[user].shape == ir::with(graph_[map].shape, graph_[map].rank() - 1, features_of(user));
    };
    return sources_[map].size() == 1 && !std::ranges::all_of(users_[map], joins_it_to_more) &&
           (rotates(features_of(map)) || std::ranges::any_of(graph_[map].operands, is_rotated_part));
  }

  // Whether the map has the projection's own columns from `rotated` on.
  bool passes_rest(Value map, int64_t rotated, const std::pair<Alignment, Expr>& place, std::set<Value>& inner) {
    const ir::Node& node = graph_[map];
    const int last = node.rank() - 1;
    if (node.shape[last] == rotated) return true;
    const Dims index =
        ir::with(ir::loop_index(node.shape), last, Expr::variable(last, node.shape[last] - rotated) + rotated);
    const std::optional<Formula> rest = formula_of(map, index, 1);
    if (!rest || !rest->body.is_view() || align(map, index, rest->reads[0]) != place) return false;
    inner.insert(rest->inner.begin(), rest->inner.end());
    return true;
  }

  bool find_rotation(Value map, int64_t rotated, int64_t block) {
    const ir::Node& node = graph_[map];
    const int64_t head = node.shape.back().constant_term();
    const Dims parts = ir::loop_index(Dims{rotated / block, block / 2}, node.rank());
    const Dims index = ir::with(ir::loop_index(node.shape), node.rank() - 1, parts[0] * block + parts[1]);
    const std::optional<Formula> lower = formula_of(map, index);
    const std::optional<Formula> upper = formula_of(map, ir::with(index, node.rank() - 1, index.back() + block / 2));
    if (!lower || !upper || !std::ranges::is_permutation(lower->reads, upper->reads)) return false;
    const std::vector<Read>& reads = lower->reads;
    const size_t first = reads[1].position - reads[0].position == block / 2 ? 0 : 1;
    const Value projection = reads[0].projection;
    const auto found = align(map, index, reads[first]);
    std::set<Value> inner = lower->inner;
    inner.insert(upper->inner.begin(), upper->inner.end());
    // Its other operands may have to be computed ahead of the projection.
    const auto is_early = [&](Value operand) { return operand < 0 || is_independent(operand, projection); };
    if (reads[1 - first].position - reads[first].position != block / 2 || !found || !exact_div(found->second, block) ||
        head % block != 0 || !exact_div(found->first.gap, block) || !exact_div(found->first.width, head) ||
        !passes_rest(map, rotated, *found, inner) || !exact_div(columns_of(projection), block) ||
        node.dtype != graph_[projection].dtype || !are_private(inner, map) ||
        !std::ranges::all_of(lower->operands, is_early) || !std::ranges::all_of(upper->operands, is_early)) {
      return false;
    }
    rotations_[projection].push_back(
        {map, {*lower, *upper}, reads[first], found->first, found->second, block, rotated, head});
    return true;
  }

  // Whether it needs nothing later than the projection but maps.
  bool is_independent(Value value, Value projection, int depth = 0) const {
    constexpr int kMostDepth = 8;
    if (value < matmul_of(projection) || rewriter_.is_constant(value)) return true;
    return depth < kMostDepth && graph_[value].as<ir::Map>() != nullptr &&
           std::ranges::all_of(graph_[value].operands,
                               [&](Value x) { return is_independent(x, projection, depth + 1); });
  }

  // The projection then holds rotated columns, so no other map may read those.
  bool can_rotate_in_place(Value projection, const std::vector<Rotation>& rotations) const {
    const auto spares = [&](const Rotation& rotation, Value user) {
      if (std::ranges::any_of(rotations, [&](const Rotation& any) { return any.has(user); })) return true;
      const auto* map = user < graph_.size() ? graph_[user].as<ir::Map>() : nullptr;
      return map != nullptr && std::ranges::all_of(map->body.instructions, [&](const ir::Instruction& in) {
               return in.op != Op::Load || graph_[user].operands[in.target] != projection ||
                      rotation.covers(in.index.back()) == 0;
             });
    };
    return std::ranges::all_of(rotations, [&](const Rotation& rotation) {
      const auto agrees = [&](const Rotation& other) {
        return &other == &rotation || (other.block == rotation.block && rotation.covers(other.any_column()) == 0);
      };
      return std::ranges::all_of(rotations, agrees) &&
             std::ranges::all_of(users_[projection], [&](Value user) { return spares(rotation, user); });
    });
  }

  // The new value for an old one, which is made now if the rewriter has not come to it.
  Value ahead(Value value) {
    if (rewriter_[value] >= 0) return rewriter_[value];
    const ir::Node& node = graph_[value];
    std::vector<Value> operands = node.operands;
    for (Value& operand : operands) operand = ahead(operand);
    return b_.add(node.primitive, std::move(operands), node.dtype, node.shape);
  }

  // The projection's element at `column`, from its sum.
  Scalar biased(ir::MapBuilder& m, Value projection, Scalar sum, const Expr& row, const Expr& column) {
    const ir::Node& node = graph_[projection];
    if (node.as<ir::Map>() == nullptr) return sum;
    const auto load = [&](int operand, const Dims& at, std::optional<Scalar> mask) {
      return rewriter_.is_constant(node.operands[operand]) ? m.load(rewriter_[node.operands[operand]], at, mask) : sum;
    };
    Dims index = unflatten_index(row, std::span(node.shape).first(node.rank() - 1));
    index.push_back(column);
    return m.inline_body(node.as<ir::Map>()->body, index, load);
  }

  Scalar apply_formula(ir::MapBuilder& m, const Formula& formula, const Dims& index,
                       const std::array<Scalar, 2>& reads) {
    return m.inline_body(formula.body, index, [&](int operand, const Dims& at, std::optional<Scalar> mask) {
      const Value value = formula.operands[operand];
      return value < 0 ? reads.at(-1 - value) : m.load(ahead(value), at, mask);
    });
  }

  // By weights whose neighbouring rows are from each of two projections. `pick` takes a side's rows from its weights.
  Value multiply_pairs(const std::array<Value, 2>& projections, const std::function<Value(Value, int)>& pick) {
    const std::array matmuls{matmul_of(projections[0]).value(), matmul_of(projections[1]).value()};
    const Value weights = arranged_weights(graph_, rewriter_, matmuls, [&](const std::vector<Value>& both) {
      const auto side = [&](int i) {
        const Value rows = pick(both[i], i);
        const Dims shape = b_.shape(rows);
        return ir::reshape(b_, rows, {product(ir::with(shape, 3, 1)), 1, shape[3]});
      };
      return ir::concat(b_, {side(0), side(1)}, 1);
    });
    const ir::Node& node = graph_[matmuls[0]];
    return b_.add(node.primitive, {rewriter_[node.operands[0]], weights}, node.dtype,
                  ir::with(node.shape, 3, b_.shape(weights)[2]));
  }

  Value build_gate(Value map, const Gate& gate) {
    const Dims& shape = graph_[map].shape;
    const Expr& width = gate.alignment.width;
    const std::vector<Read>& reads = gate.formula.reads;
    const Value sums = multiply_pairs({reads[0].projection, reads[1].projection}, [&](Value weights, int side) {
      return ir::slice(b_, weights, 2, gate.starts.at(side), width);
    });
    const Dims matrix{1, 1, rows_of(reads[0].projection), width};
    const Value gated = b_.map(matrix, [&](ir::MapBuilder& m, const Dims& i) {
      const auto read = [&](int side) {
        return biased(m, reads[side].projection, m.load(sums, {0, 0, i[2], i[3] * 2 + side}), i[2],
                      gate.starts.at(side) + i[3]);
      };
      return apply_formula(m, gate.formula, gate.alignment.index(i[2], i[3], shape), {read(0), read(1)});
    });
    return b_.map(shape, [&](ir::MapBuilder& m, const Dims& index) {
      return m.load(gated, unflatten_index(gate.alignment.position(index, shape), matrix));
    });
  }

  Value build_rotations(Value projection, const std::vector<Rotation>& rotations) {
    const int64_t block = rotations[0].block;
    const Expr blocks = floor_div(columns_of(projection), block);
    const Value sums = multiply_pairs({projection, projection}, [&](Value weights, int side) {
      return ir::slice(b_, ir::reshape(b_, weights, {blocks, 2, block / 2, b_.shape(weights)[3]}), 1, side, 1);
    });
    // No node may be added while a map is being built.
    for (const Rotation& rotation : rotations) {
      for (const Formula& half : rotation.halves) {
        for (const Value operand : half.operands) {
          if (operand >= 0) ahead(operand);
        }
      }
    }
    const Value all = b_.map({rows_of(projection), blocks, 2, block / 2}, [&](ir::MapBuilder& m, const Dims& i) {
      const auto read = [&](int side) {
        const Scalar sum = m.load(sums, {0, 0, i[0], i[1] * block + i[3] * 2 + side});
        return biased(m, projection, sum, i[0], i[1] * block + side * block / 2 + i[3]);
      };
      const std::array<Scalar, 2> plain{read(0), read(1)};
      std::array<Scalar, 2> halves = plain;
      for (const Rotation& rotation : rotations) {
        const Expr first = floor_div(rotation.start, block);
        const Expr pitch = floor_div(rotation.pitch(), block);
        const Expr count = rotation.heads() * pitch;
        // Other blocks repeat its own, so that its loads need no mask and are shared with the next rotation.
        const int64_t rotated = rotation.rotated / block;
        const Expr in_head = less_equal(mod(first, pitch) + rotated, pitch) * mod(first, pitch);
        const Expr own = mod(i[1] + count - mod(first - in_head, count), count);
        const Expr column = floor_div(own, pitch) * rotation.head +
                            mod(mod(own, pitch) + mod(-in_head, rotated), rotated) * block + i[3];
        Dims index = rotation.alignment.index(i[0], column, graph_[rotation.map].shape);
        index.insert(index.end(), {floor_div(index.back(), block), i[3]});
        const Scalar is_its = m.condition(rotation.covers(i[1], block));
        for (size_t side = 0; side < 2; ++side) {
          const Formula& half = rotation.halves.at(side);
          const Scalar turned =
              apply_formula(m, half, index, half.reads[0] == rotation.first ? plain : std::array{plain[1], plain[0]});
          halves.at(side) = m.select(is_its, turned, halves.at(side));
        }
      }
      return m.select(m.condition(less(i[2], 1)), halves[0], halves[1]);
    });
    return ir::reshape(b_, all, graph_[projection].shape);
  }

  Value view_of(const Rotation& rotation) {
    const Dims& shape = graph_[rotation.map].shape;
    const Value projection = rotation.first.projection;
    return b_.map(shape, [&](ir::MapBuilder& m, const Dims& index) {
      const Expr position = rotation.alignment.in_projection(index, shape, columns_of(projection)) + rotation.start;
      return m.load(rewriter_[projection], unflatten_index(position, graph_[projection].shape));
    });
  }

  const ir::Graph& graph_;
  std::vector<std::vector<Value>> users_;  // an output has one past the last node
  Rewriter rewriter_;
  ir::Builder& b_;
  std::vector<std::set<Value>> sources_;  // the projections that a value follows from through maps alone
  std::vector<std::optional<WeightForm>> forms_;
  std::map<Value, Gate> gates_;
  std::map<Value, std::vector<Rotation>> rotations_;  // by projection
  std::map<Value, const Rotation*> rotated_;
  int fuel_ = 0;
};

}  // namespace

ir::Graph pair_columns(const ir::Graph& graph) { return Pairer(graph).run(); }

}  // namespace lw::passes
