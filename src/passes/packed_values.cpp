#include "passes/packed_values.h"

#include <algorithm>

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
using AxisId = RaggedAxes::Id;
using Each = Packed::Each;

bool has_atom(const Expr& e, AtomKind kind) {
  return e.contains([&](const Atom& atom) { return atom.kind == kind; });
}

bool has_length(const ir::Body& body) {
  return std::ranges::any_of(body.instructions, [](const ir::Instruction& in) {
    return std::ranges::any_of(in.index, [](const Expr& e) { return has_atom(e, AtomKind::Size); });
  });
}

std::vector<int> token_axes_of(const Dims& shape) {
  std::vector<int> axes;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (!shape[axis].constant()) axes.push_back(axis);
  }
  return axes;
}

}  // namespace

AxisId PackedValues::axis_of(const Expr& size) {
  need(RaggedAxes::is_linear(size));
  return axes_.axis_for({size});
}

Packed PackedValues::classify(const Node& node) {
  if (const std::vector<int> axes = token_axes_of(node.shape); !axes.empty()) {
    const Expr& size = node.shape[axes[0]];
    if (axes.size() > 1 || !RaggedAxes::is_linear(size)) return {Each::Pair};
    return {Each::Token, axes[0], axis_of(size)};
  }
  const auto* map = node.as<ir::Map>();
  const bool varies = node.as<ir::Input>() != nullptr || (map != nullptr && has_length(map->body)) ||
                      std::ranges::any_of(node.operands, [&](Value x) { return packed_[x].each != Each::Batch; });
  return {varies ? Each::Sequence : Each::Batch};
}

Dims PackedValues::shape_of(Value value) const {
  const Packed& kind = packed_[value];
  const Dims& shape = graph_[value].shape;
  if (kind.each == Each::Token) return ir::with(shape, kind.axis, RaggedAxes::tokens(kind.ragged));
  return kind.each == Each::Sequence ? with_first(RaggedAxes::sequences(), shape) : shape;
}

bool PackedValues::has_tokens_on(Value value, int axis) const {
  return packed_[value].each == Each::Token && packed_[value].axis == axis;
}

std::vector<Value> PackedValues::values_of(std::span<const Value> operands) const {
  std::vector<Value> values;
  for (const Value operand : operands) {
    need(packed_[operand].each != Each::Pair);
    values.push_back(packed_[operand].value);
  }
  return values;
}

Place PackedValues::locate(MapBuilder& m, Dims& index, const std::vector<int>& token_axes, AxisId ragged) {
  Place place{axes_.sequence_of(m, ragged, index[token_axes[0]])};
  for (const int axis : token_axes) {
    place.tokens.push_back({ragged, axes_.position_of(m, ragged, index[axis]), index[axis]});
    index[axis] = place.tokens.back().position;
  }
  return place;
}

Value PackedValues::map_like(Value value,
                             const std::function<Scalar(MapBuilder&, const Place&, const Dims&)>& element) {
  const Packed kind = packed_[value];
  return b_.map(shape_of(value), [&](MapBuilder& m, Dims index) {
    const Place place = kind.each == Each::Token ? locate(m, index, {kind.axis}, kind.ragged) : Place{index[0]};
    if (kind.each == Each::Sequence) index.erase(index.begin());
    return element(m, place, index);
  });
}

void PackedValues::clamp_data_indices(MapBuilder& m, Dims& at, const Dims& shape) {
  for (size_t axis = 0; axis < at.size(); ++axis) {
    if (shape[axis].constant() && has_atom(at[axis], AtomKind::Data))
      at[axis] = m.checked_index(m.index(at[axis]), shape[axis], MapBuilder::kUnreported);
  }
}

Scalar PackedValues::load(MapBuilder& m, const Place& place, Value value, Dims at, std::optional<Scalar> mask) {
  const Packed& source = packed_[value];
  if (source.padded && (place.is_padded || source.each == Each::Pair)) return load_padded(m, place, value, at, mask);
  if (source.each == Each::Pair) {
    need(--fuel_ > 0);
    return compute(m, place, graph_[value].as<ir::Map>()->body, graph_[value].operands, at, mask);
  }
  clamp_data_indices(m, at, graph_[value].shape);
  if (source.each == Each::Token) {
    Expr& position = at[source.axis];
    const auto own = std::ranges::find_if(place.tokens, [&](const Place::Token& token) {
      return token.ragged == source.ragged && token.position == position;
    });
    position = own != place.tokens.end() ? own->in_batch : axes_.token_at(m, source.ragged, place.sequence, position);
  }
  return m.load(source.value, source.each == Each::Sequence ? with_first(place.sequence, at) : at, mask);
}

Scalar PackedValues::load_padded(MapBuilder& m, const Place& place, Value value, const Dims& own,
                                 std::optional<Scalar> mask) {
  const Value source = packed_[value].padded.value();
  const Dims shape = b_.shape(source);
  Dims at = with_first(place.is_padded ? place.sequence : axes_.real_sequence(m, place.sequence), own);
  // With every index in range it needs no mask, which would keep it from being fused.
  for (size_t axis = 0; axis < at.size(); ++axis)
    at[axis] = m.checked_index(m.index(at[axis]), shape[axis], MapBuilder::kUnreported);
  const Scalar element = m.load(source, at);
  return mask ? m.select(*mask, element, constant_like(element, 0)) : element;
}

Scalar PackedValues::compute(MapBuilder& m, const Place& place, ir::Body body, std::span<const Value> operands,
                             Dims index, std::optional<Scalar> mask) {
  const auto variable_for = [&](const Expr& size) {
    const AxisId ragged = axis_of(size);
    const Expr length = axes_.length_of(m, ragged, place.sequence);
    auto known = std::ranges::find(index, length);
    if (known == index.end()) known = index.insert(known, length);
    return Expr::variable(static_cast<int>(known - index.begin()), RaggedAxes::longest(ragged) + 1);
  };
  const ir::Substitution with_lengths = [&](const Atom& atom) -> Expr {
    if (atom.kind == AtomKind::Size) return variable_for(Expr::size(0));
    const Expr extent = atom.args[0].constant() ? atom.args[0] : RaggedAxes::longest(axis_of(atom.args[0])) + 1;
    return atom.kind == AtomKind::Data ? Expr::data(atom.id, extent) : Expr::variable(atom.id, extent);
  };
  for (ir::Instruction& in : body.instructions) {
    for (Expr& e : in.index)
      e = in.op == ir::Op::CheckedIndex && !e.constant() ? variable_for(e) : substitute(e, with_lengths);
  }
  const auto load_operand = [&](int operand, const Dims& at, std::optional<Scalar> where) {
    return load(m, place, operands[operand], at, where);
  };
  return m.inline_body(body, index, load_operand, mask);
}

bool PackedValues::is_contiguous(Value value) const {
  const Packed& kind = packed_[value];
  return kind.each == Each::Sequence || product(std::span(graph_[value].shape).first(kind.axis)) == 1;
}

Dims PackedValues::port_shape(Value value) const {
  const Packed& kind = packed_[value];
  return {RaggedAxes::tokens(kind.ragged), product(ir::with(graph_[value].shape, kind.axis, 1))};
}

Dims PackedValues::own_shape(MapBuilder& m, const Place& place, Value value) {
  const Packed& kind = packed_[value];
  return ir::with(graph_[value].shape, kind.axis, axes_.length_of(m, kind.ragged, place.sequence));
}

Value PackedValues::from_port(Value value) {
  const Packed kind = packed_[value];
  if (is_contiguous(value)) return kind.value;
  const Expr width = port_shape(value)[1];
  return map_like(value, [&](MapBuilder& m, const Place& place, const Dims& index) {
    const Expr offset = flatten_index(index, own_shape(m, place, value));
    const Expr row = axes_.token_at(m, kind.ragged, place.sequence, floor_div(offset, width));
    return m.load(kind.value, {row, mod(offset, width)});
  });
}

Value PackedValues::to_port(Value value) {
  const Packed kind = packed_[value];
  need(kind.each == Each::Sequence || kind.each == Each::Token);
  if (is_contiguous(value)) return kind.value;
  const Dims shape = port_shape(value);
  return b_.map(shape, [&](MapBuilder& m, Dims index) {
    const Place place = locate(m, index, {0}, kind.ragged);
    Dims own = own_shape(m, place, value);
    own[kind.axis] = max(own[kind.axis], 1);
    return load(m, place, value, unflatten_index(index[0] * shape[1] + index[1], own));
  });
}

Dims PackedValues::padded_shape(Value value) {
  Dims shape = graph_[value].shape;
  const std::vector<int> axes = token_axes_of(shape);
  for (const int axis : axes) shape[axis] = RaggedAxes::longest(axis_of(shape[axis]));
  pads_pairs_ = pads_pairs_ || axes.size() > 1;
  return with_first(RaggedAxes::sequences(), shape);
}

Value PackedValues::padded_with(Value value, ir::Number padding) {
  const Node& node = graph_[value];
  return b_.map(padded_shape(value), [&](MapBuilder& m, const Dims& index) {
    const Place place{.sequence = index[0], .is_padded = true};
    const Dims at(index.begin() + 1, index.end());
    Expr is_within = 1;
    for (const int axis : token_axes_of(node.shape))
      is_within = is_within * less(at[axis], axes_.real_length(m, axis_of(node.shape[axis]), place.sequence));
    const Scalar mask = m.condition(is_within);
    return m.select(mask, load(m, place, value, at, mask), m.constant(padding, node.dtype));
  });
}

Value PackedValues::from_padded(Value value, Value padded) {
  packed_[value].padded = padded;
  if (packed_[value].each == Each::Pair) return 0;
  return map_like(value, [&](MapBuilder& m, const Place& place, const Dims& index) {
    return load_padded(m, place, value, index, {});
  });
}

}  // namespace lw::passes
