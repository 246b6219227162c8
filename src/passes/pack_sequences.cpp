// A value with an axis of tokens gets those of all sequences on it, so row-wise work sees one long list. Any other gets
// a new first axis of sequences. Formulas read positions and lengths from the tables, and stay within their sequence.
#include <algorithm>

#include "ir/ops.h"
#include "passes/packing.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace lw::passes {
namespace {

using ir::Atom;
using ir::AtomKind;
using ir::Dims;
using ir::Expr;
using ir::MapBuilder;
using ir::Node;
using ir::Scalar;
using ir::Value;

struct CannotPack : std::exception {};

void need(bool condition) {
  if (!condition) throw CannotPack();
}

bool has_length(const Expr& e) {
  return e.contains([](const Atom& atom) { return atom.kind == AtomKind::Size; });
}

bool has_length(const ir::Body& body) {
  return std::ranges::any_of(body.instructions, [](const ir::Instruction& in) {
    return std::ranges::any_of(in.index, [](const Expr& e) { return has_length(e); });
  });
}

struct Packed {
  enum class Each : uint8_t {
    Batch,  // the same for all sequences
    Sequence,
    Token,
    Pair,  // of tokens, as a mask is. It is computed where it is read.
  };
  Each each = Each::Batch;
  int axis = 0;  // of the tokens
  Value value = 0;
};
using Each = Packed::Each;

// Where an element lies in its batch.
struct Place {
  Expr sequence;
  Expr start;
  Expr length;
  std::vector<std::pair<Expr, Expr>> tokens;  // its own, as positions in the sequence and in the batch
};

class Packer {
 public:
  explicit Packer(const ir::Graph& graph)
      : graph_(graph),
        tokens_(b_.add_size("tokens")),
        sequences_(b_.add_size("sequences")),
        longest_(b_.add_size("longest")),
        packed_(graph.size()) {}

  ir::Graph run() && {
    for (const ir::IndexCheck& check : graph_.checks)
      b_.add_check(ir::IndexCheck{check.origin, check.source, longest_, check.message});
    for (const Value input : graph_.inputs) {
      packed_[input] = classify(graph_[input]);
      need(is_contiguous(input));
      packed_[input].value = b_.input(graph_[input].dtype, shape_of(input));
    }
    token_table_ = b_.input(DType::Int32, {2, tokens_});
    sequence_table_ = b_.input(DType::Int32, {2, sequences_});
    bounds_ = b_.input(DType::Int32, {sequences_ + 1});
    for (Value value = 0; value < graph_.size(); ++value) {
      if (graph_[value].as<ir::Input>() != nullptr) continue;
      b_.set_origin(graph_[value].origin);
      packed_[value] = classify(graph_[value]);
      packed_[value].value = pack(value);
    }
    std::vector<Value> outputs = graph_.outputs;
    for (Value& output : outputs) {
      need(is_contiguous(output));
      output = packed_[output].value;
    }
    return tidied(std::move(b_).finish(std::move(outputs)), "pack_sequences");
  }

 private:
  Packed classify(const Node& node) const {
    Packed kind;
    for (int axis = 0; axis < node.rank(); ++axis) {
      if (node.shape[axis].constant()) continue;
      const bool is_plain = kind.each == Each::Batch && node.shape[axis] == Expr::size(0);
      kind = {is_plain ? Each::Token : Each::Pair, axis};
    }
    const auto* map = node.as<ir::Map>();
    const bool varies = node.as<ir::Input>() != nullptr || (map != nullptr && has_length(map->body)) ||
                        std::ranges::any_of(node.operands, [&](Value x) { return packed_[x].each != Each::Batch; });
    return kind.each == Each::Batch && varies ? Packed{Each::Sequence} : kind;
  }

  // Whether each sequence's part lies in one piece.
  bool is_contiguous(Value value) const {
    const Packed& kind = packed_[value];
    return kind.each == Each::Sequence ||
           (kind.each == Each::Token && product(std::span(graph_[value].shape).first(kind.axis)) == 1);
  }

  Dims shape_of(Value value) const {
    Dims shape = graph_[value].shape;
    if (packed_[value].each == Each::Token) shape[packed_[value].axis] = tokens_;
    return packed_[value].each == Each::Sequence ? with_first(sequences_, shape) : shape;
  }

  static Expr look_up(MapBuilder& m, Value table, const Dims& index, const Expr& extent) {
    return m.checked_index(m.load(table, index), extent, MapBuilder::kUnreported);
  }

  Place place_of(MapBuilder& m, const Expr& sequence) const {
    return {sequence, look_up(m, sequence_table_, {0, sequence}, tokens_),
            look_up(m, sequence_table_, {1, sequence}, longest_ + 1)};
  }

  // Turns the index of a packed element into the one that it has in its own sequence.
  Place locate(MapBuilder& m, Dims& index, const std::vector<int>& token_axes) const {
    Place place = place_of(m, look_up(m, token_table_, {0, index[token_axes[0]]}, sequences_));
    for (const int axis : token_axes) {
      place.tokens.emplace_back(look_up(m, token_table_, {1, index[axis]}, longest_), index[axis]);
      index[axis] = place.tokens.back().first;
    }
    return place;
  }

  Scalar load(MapBuilder& m, const Place& place, Value value, Dims at, std::optional<Scalar> mask) {
    const Packed& source = packed_[value];
    if (source.each == Each::Pair) {
      need(--fuel_ > 0);
      return compute(m, place, graph_[value].as<ir::Map>()->body, graph_[value].operands, at, mask);
    }
    if (source.each == Each::Token) {
      Expr& token = at[source.axis];
      const auto own = std::ranges::find(place.tokens, token, &std::pair<Expr, Expr>::first);
      token = own != place.tokens.end()
                  ? own->second
                  : m.checked_index(m.index(place.start + token), tokens_, MapBuilder::kUnreported);
    }
    return m.load(source.value, source.each == Each::Sequence ? with_first(place.sequence, at) : at, mask);
  }

  // The length becomes one more variable of the body.
  Scalar compute(MapBuilder& m, const Place& place, ir::Body body, std::span<const Value> operands, Dims index,
                 std::optional<Scalar> mask = {}) {
    const ir::Substitution with_length = [&](const Atom& atom) -> Expr {
      if (atom.kind == AtomKind::Size) return Expr::variable(static_cast<int>(index.size()), longest_ + 1);
      need(atom.args[0].constant() || atom.args[0] == Expr::size(0));
      const Expr extent = atom.args[0].constant() ? atom.args[0] : longest_ + 1;
      return atom.kind == AtomKind::Data ? Expr::data(atom.id, extent) : Expr::variable(atom.id, extent);
    };
    for (ir::Instruction& in : body.instructions) {
      need(in.op != ir::Op::CheckedIndex || in.index[0].constant() || in.index[0] == Expr::size(0));
      for (Expr& e : in.index) e = substitute(e, with_length);
    }
    index.push_back(place.length);
    const auto load_operand = [&](int operand, const Dims& at, std::optional<Scalar> where) {
      return load(m, place, operands[operand], at, where);
    };
    return m.inline_body(body, index, load_operand, mask);
  }

  Value pack(Value value) {
    const Node& node = graph_[value];
    const Packed& kind = packed_[value];
    const auto* map = node.as<ir::Map>();
    fuel_ = kMostInlinedPairs;
    if (kind.each == Each::Pair) {
      need(map != nullptr);
      return 0;
    }
    if (kind.each == Each::Batch) return b_.add(node.primitive, values_of(node.operands), node.dtype, node.shape);
    if (map != nullptr) {
      return b_.map(shape_of(value), [&](MapBuilder& m, Dims index) {
        const Place place = kind.each == Each::Token ? locate(m, index, {kind.axis}) : place_of(m, index[0]);
        if (kind.each == Each::Sequence) index.erase(index.begin());
        return compute(m, place, map->body, node.operands, index);
      });
    }
    if (node.as<ir::Attention>() != nullptr) return pack_attention(value);
    if (node.as<ir::MatMul>() != nullptr) return pack_matmul(value);
    need(node.as<ir::Reduce>() != nullptr || node.as<ir::Scan>() != nullptr);
    return pack_combination(value);
  }

  std::vector<Value> values_of(std::span<const Value> operands) const {
    std::vector<Value> values;
    for (const Value operand : operands) {
      need(packed_[operand].each != Each::Pair);
      values.push_back(packed_[operand].value);
    }
    return values;
  }

  bool has_rows_of_tokens(Value value) const { return packed_[value].each == Each::Token && packed_[value].axis == 2; }

  Value pack_matmul(Value value) {
    const Node& node = graph_[value];
    std::vector<Value> operands = values_of(node.operands);
    need(packed_[node.operands[1]].each == Each::Batch);
    if (has_rows_of_tokens(node.operands[0])) return b_.add(node.primitive, operands, node.dtype, shape_of(value));
    need(packed_[value].each == Each::Sequence && node.shape[0] * node.shape[1] == 1);
    const Expr rows = sequences_ * node.shape[2];
    operands[0] = ir::reshape(b_, operands[0], {1, 1, rows, graph_[node.operands[0]].shape[3]});
    return ir::reshape(b_, b_.add(node.primitive, operands, node.dtype, {1, 1, rows, node.shape[3]}), shape_of(value));
  }

  Value pack_attention(Value value) {
    const Node& node = graph_[value];
    const std::span<const Value> main = std::span(node.operands).first(3);
    need(std::ranges::all_of(main, [&](Value operand) { return has_rows_of_tokens(operand); }));
    ir::Attention attention = *node.as<ir::Attention>();
    MapBuilder m(b_);
    Dims index = ir::loop_index(Dims{node.shape[0], node.shape[1], tokens_, tokens_});
    const Place place = locate(m, index, {2, 3});
    std::vector<Value> extra;
    attention.score = m.finish(compute(m, place, attention.score, std::span(node.operands).subspan(3), index), extra);
    attention.is_packed = true;
    std::vector<Value> operands = values_of(main);
    operands.insert(operands.end(), extra.begin(), extra.end());
    operands.push_back(bounds_);
    return b_.add(std::move(attention), std::move(operands), node.dtype, shape_of(value));
  }

  // A reduction or a scan. Along the tokens, it takes each sequence as a row of the longest one's length.
  Value pack_combination(Value value) {
    const Node& node = graph_[value];
    const auto* reduce = node.as<ir::Reduce>();
    const auto* scan = node.as<ir::Scan>();
    const ir::Op combine = reduce != nullptr ? reduce->combine : scan->combine;
    std::vector<int> axes = reduce != nullptr ? reduce->axes : std::vector{scan->axis};
    const Packed source = packed_[node.operands[0]];
    Value x = values_of(node.operands)[0];
    const bool is_along_tokens = source.each == Each::Token && std::ranges::count(axes, source.axis) > 0;
    if (is_along_tokens) x = spread(node.operands[0], combine);
    for (int& axis : axes) axis += is_along_tokens || source.each == Each::Sequence ? 1 : 0;
    if (reduce != nullptr) return b_.add(ir::Reduce{combine, axes}, {x}, node.dtype, shape_of(value));

    const Value scanned = b_.add(ir::Scan{combine, axes[0]}, {x}, node.dtype, b_.shape(x));
    if (!is_along_tokens) return scanned;
    return b_.map(shape_of(value), [&](MapBuilder& m, Dims index) {
      const Place place = locate(m, index, {source.axis});
      return m.load(scanned, with_first(place.sequence, index));
    });
  }

  Value spread(Value value, ir::Op combine) {
    const int axis = packed_[value].axis;
    const DType dtype = graph_[value].dtype;
    Dims shape = graph_[value].shape;
    shape[axis] = longest_;
    return b_.map(with_first(sequences_, shape), [&](MapBuilder& m, const Dims& index) {
      const Place place = place_of(m, index[0]);
      const Scalar is_inside = m.condition(less(index[axis + 1], place.length));
      return m.select(is_inside, load(m, place, value, Dims(index.begin() + 1, index.end()), is_inside),
                      m.constant(identity_of(combine, dtype), dtype));
    });
  }

  static constexpr int kMostInlinedPairs = 200;

  const ir::Graph& graph_;
  ir::Builder b_;
  Expr tokens_;
  Expr sequences_;
  Expr longest_;
  Value token_table_ = 0;
  Value sequence_table_ = 0;
  Value bounds_ = 0;
  std::vector<Packed> packed_;  // by value
  int fuel_ = 0;
};

}  // namespace

std::optional<ir::Graph> pack_sequences(const ir::Graph& one_sequence) {
  try {
    return Packer(one_sequence).run();
  } catch (const CannotPack&) {
    return std::nullopt;
  }
}

}  // namespace lw::passes
