// How each primitive is packed.
#include <algorithm>
#include <utility>

#include "ir/ops.h"
#include "passes/packed_values.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace lw::passes {
namespace {

using ir::Atom;
using ir::Dims;
using ir::Expr;
using ir::MapBuilder;
using ir::Node;
using ir::Scalar;
using ir::Value;
using AxisId = RaggedAxes::Id;
using Each = Packed::Each;

class Packer : PackedValues {
 public:
  explicit Packer(const ir::Graph& graph) : PackedValues(graph) {}

  SequenceGraph run(PackingTerms terms) && {
    const Expr longest = RaggedAxes::longest(RaggedAxes::kOfInputs);
    for (const ir::IndexCheck& check : graph_.checks)
      b_.add_check(ir::IndexCheck{check.origin, check.source, longest, check.message});
    for (const Value input : graph_.inputs) {
      packed_[input] = classify(graph_[input]);
      need(packed_[input].each != Each::Pair);
      packed_[input].value = b_.input(graph_[input].dtype, is_contiguous(input) ? shape_of(input) : port_shape(input));
    }

    for (Value value = 0; value < graph_.size(); ++value) {
      b_.set_origin(graph_[value].origin);
      if (graph_[value].as<ir::Input>() == nullptr) packed_[value] = classify(graph_[value]);
      packed_[value].value = pack(value);
    }
    std::vector<Value> outputs = graph_.outputs;
    for (Value& output : outputs) output = to_port(output);

    SequenceGraph packed{std::move(b_).finish(std::move(outputs)), std::move(terms)};
    axes_.describe(packed);
    packed.terms.pads_pairs = pads_pairs_;
    packed.graph = tidied(std::move(packed.graph), "pack_sequences");
    return packed;
  }

 private:
  Value pack(Value value) {
    const Node& node = graph_[value];
    const auto* map = node.as<ir::Map>();
    fuel_ = kMostInlinedPairs;
    if (node.as<ir::Input>() != nullptr) return from_port(value);
    if (packed_[value].each == Each::Pair && map != nullptr) return pack_pairs(value);
    if (packed_[value].each == Each::Batch) return add_as_it_is(value);
    if (map != nullptr) {
      return map_like(value, [&](MapBuilder& m, const Place& place, const Dims& index) {
        return compute(m, place, map->body, node.operands, index);
      });
    }
    if (node.as<ir::MatMul>() != nullptr) return pack_matmul(value);
    if (node.as<ir::Reduce>() != nullptr || node.as<ir::Scan>() != nullptr) return pack_combination(value);
    need(packed_[value].each != Each::Pair);
    if (node.as<ir::Attention>() != nullptr) return pack_attention(value);
    return node.as<ir::Conv>() != nullptr ? pack_convolution(value) : pack_routine(value);
  }

  Value add_as_it_is(Value value) {
    const Node& node = graph_[value];
    return b_.add(node.primitive, values_of(node.operands), node.dtype, shape_of(value));
  }

  // The first axis of a value of each sequence joins the sequences.
  Value with_sequences_folded(Value value, std::span<const Value> with_rows) {
    const Node& node = graph_[value];
    const auto folded = [&](Value old) {
      return ir::with(graph_[old].shape, 0, RaggedAxes::sequences() * graph_[old].shape[0]);
    };
    std::vector<Value> operands = values_of(node.operands);
    for (size_t i = 0; i < with_rows.size(); ++i)
      operands[i] = ir::reshape(b_, for_each(with_rows[i]), folded(with_rows[i]));
    return ir::reshape(b_, b_.add(node.primitive, operands, node.dtype, folded(value)), shape_of(value));
  }

  // With a first axis of sequences, also where they all share it.
  Value for_each(Value value) {
    const Packed& kind = packed_[value];
    need(kind.each == Each::Sequence || kind.each == Each::Batch);
    return ir::broadcast_to(b_, kind.value, with_first(RaggedAxes::sequences(), graph_[value].shape));
  }

  Value pack_matmul(Value value) {
    const Node& node = graph_[value];
    const Value left = node.operands[0];
    const Value right = node.operands[1];
    if (packed_[left].each == Each::Batch && has_tokens_on(right, 2)) return add_as_it_is(value);
    // Each token may have matrices of its own.
    const auto lead_both = [&](int axis) { return has_tokens_on(left, axis) && has_tokens_on(right, axis); };
    if (lead_both(0) || lead_both(1)) return add_as_it_is(value);
    const bool has_weights = packed_[right].each == Each::Batch;
    if (has_weights && has_tokens_on(left, 2)) return add_as_it_is(value);
    if (!has_weights || packed_[left].each != Each::Sequence || node.shape[0] * node.shape[1] != 1)
      return pad_matmul(value);

    const Expr rows = RaggedAxes::sequences() * node.shape[2];
    const Value joined = ir::reshape(b_, packed_[left].value, {1, 1, rows, graph_[left].shape[3]});
    const Value sums = b_.add(node.primitive, {joined, packed_[right].value}, node.dtype, {1, 1, rows, node.shape[3]});
    return ir::reshape(b_, sums, shape_of(value));
  }

  Value pack_attention(Value value) {
    const Node& node = graph_[value];
    const AxisId ragged = packed_[value].ragged;
    const std::span<const Value> main = std::span(node.operands).first(3);
    need(std::ranges::all_of(main, [&](Value x) { return has_tokens_on(x, 2) && packed_[x].ragged == ragged; }));

    ir::Attention attention = *node.as<ir::Attention>();
    MapBuilder m(b_);
    const Expr tokens = RaggedAxes::tokens(ragged);
    Dims index = ir::loop_index(Dims{node.shape[0], node.shape[1], tokens, tokens});
    const Place place = locate(m, index, {2, 3}, ragged);
    std::vector<Value> extra;
    attention.score = m.finish(compute(m, place, attention.score, std::span(node.operands).subspan(3), index), extra);
    attention.is_packed = true;

    std::vector<Value> operands = values_of(main);
    operands.insert(operands.end(), extra.begin(), extra.end());
    operands.push_back(axes_.bounds(ragged));
    return b_.add(std::move(attention), std::move(operands), node.dtype, shape_of(value));
  }

  // Along the tokens, the sequences are laid end to end with their padding, each from a multiple of the stride. The
  // windows that reach from one into the next give the spare tokens, which nothing reads.
  Value pack_convolution(Value value) {
    const Node& node = graph_[value];
    const Value images = node.operands[0];
    const Value filters = node.operands[1];
    const Packed source = packed_[images];
    need(packed_[filters].each == Each::Batch);
    if (source.each == Each::Sequence) return with_sequences_folded(value, std::span(node.operands).first(1));
    need(source.each == Each::Token && source.axis > 0 && has_tokens_on(value, source.axis));
    need(!node.as<ir::Conv>()->depth);

    const int axis = source.axis;
    ir::Conv conv = *node.as<ir::Conv>();
    const int64_t stride = conv.strides.at(axis - 1);
    const int64_t reach = (graph_[filters].shape[axis].constant_term() - 1) * conv.dilations.at(axis - 1) + 1;
    const int64_t overhang = std::max<int64_t>(reach - stride, 0);
    const AxisId spaced = axes_.axis_for({node.shape[axis], (overhang + stride - 1) / stride});
    const Expr tokens = RaggedAxes::tokens(spaced);
    const Expr pad_before = std::exchange(conv.pads_before.at(axis - 1), 0);
    conv.pads_after.at(axis - 1) = overhang;
    conv.is_packed = true;

    const Value laid_out = b_.map(ir::with(graph_[images].shape, axis, tokens * stride), [&](MapBuilder& m, Dims at) {
      const Expr token = floor_div(at[axis], stride);
      const Place place{axes_.sequence_of(m, spaced, token)};
      const auto own_length = [&](const Atom&) { return axes_.length_of(m, RaggedAxes::kOfInputs, place.sequence); };
      at[axis] =
          axes_.position_of(m, spaced, token) * stride + mod(at[axis], stride) - substitute(pad_before, own_length);
      const Scalar is_inside =
          m.condition(less_equal(0, at[axis]) * less(at[axis], axes_.length_of(m, source.ragged, place.sequence)));
      return m.select(is_inside, load(m, place, images, at, is_inside), m.constant(0.0, graph_[images].dtype));
    });
    const Value sums = b_.add(conv, {laid_out, packed_[filters].value}, node.dtype, ir::with(node.shape, axis, tokens));
    return map_like(value, [&](MapBuilder& m, const Place& place, const Dims& index) {
      return m.load(sums, ir::with(index, axis, axes_.token_at(m, spaced, place.sequence, index[axis])));
    });
  }

  Value pack_routine(Value value) {
    const Node& node = graph_[value];
    const std::span<const Value> with_rows = node.operands_with_rows();
    for (const Value shared : std::span(node.operands).subspan(with_rows.size()))
      need(packed_[shared].each == Each::Batch);
    if (has_tokens_on(value, 0)) return add_as_it_is(value);
    if (node.as<ir::Recurrence>() != nullptr && has_tokens_on(value, 1)) return pack_recurrence(value);
    need(packed_[value].each == Each::Sequence);
    return with_sequences_folded(value, with_rows);
  }

  Value pack_recurrence(Value value) {
    const Node& node = graph_[value];
    need(node.shape[0] == 1);
    ir::Recurrence recurrence = *node.as<ir::Recurrence>();
    recurrence.is_packed = true;
    const AxisId steps = packed_[node.operands[0]].ragged;
    const Expr sequences = RaggedAxes::sequences();
    const Expr tokens = RaggedAxes::tokens(steps);

    std::vector<Value> operands = values_of(node.operands);
    operands[1] = ir::reshape(b_, for_each(node.operands[1]), ir::with(graph_[node.operands[1]].shape, 0, sequences));
    operands[2] = b_.map({sequences, 3}, [&](MapBuilder& m, const Dims& i) {
      const Expr count = axes_.real_length(m, steps, i[0]);
      const Scalar bound = m.pick(min(i[1], 1), Dims{axes_.token_at(m, steps, i[0], 0), count}, DType::Int32);
      const Scalar length = apply(ir::Op::Min, load(m, {i[0]}, node.operands[2], {0}), bound);
      return m.select(m.condition(less(i[1], 2)), bound, length);
    });
    const Value all =
        b_.add(recurrence, operands, node.dtype, ir::with(node.shape, 1, tokens + sequences * recurrence.states()));
    return map_like(value, [&](MapBuilder& m, const Place& place, const Dims& index) {
      const Expr state = index[1] - axes_.length_of(m, steps, place.sequence);
      const Scalar entry =
          m.select(m.condition(less(state, 0)), m.index(axes_.token_at(m, steps, place.sequence, index[1])),
                   m.index(tokens + place.sequence * recurrence.states() + state));
      return m.load(all, ir::with(index, 1, m.checked_index(entry, b_.shape(all)[1], MapBuilder::kUnreported)));
    });
  }

  // A reduction or a scan.
  Value pack_combination(Value value) {
    const Node& node = graph_[value];
    const Value operand = node.operands[0];
    const Packed source = packed_[operand];
    ir::Primitive primitive = node.primitive;
    auto* const reduce = std::get_if<ir::Reduce>(&primitive);
    auto* const scan = std::get_if<ir::Scan>(&primitive);
    const std::span<int> axes = reduce != nullptr ? std::span(reduce->axes) : std::span(&scan->axis, 1);
    if (source.each == Each::Token && std::ranges::count(axes, source.axis) == 0) return add_as_it_is(value);

    for (int& axis : axes) ++axis;
    if (source.each == Each::Sequence) return b_.add(primitive, {source.value}, node.dtype, shape_of(value));
    if (reduce != nullptr) reduce->is_ragged = false;
    const Value x = padded_with(operand, identity_of(reduce != nullptr ? reduce->combine : scan->combine, node.dtype));
    return from_padded(value, b_.add(primitive, {x}, node.dtype, padded_shape(value)));
  }

  // What follows from padded pairs stays padded, so that a softmax is still one kernel.
  Value pack_pairs(Value value) {
    const auto is_padded = [&](Value x) { return packed_[x].each == Each::Pair && packed_[x].padded; };
    if (std::ranges::none_of(graph_[value].operands, is_padded) || graph_[value].is_view()) return 0;
    return from_padded(value, padded_with(value, ir::number_of(0, graph_[value].dtype)));
  }

  // Each sequence has matrices of its own, as in attention that is not fused.
  Value pad_matmul(Value value) {
    const Node& node = graph_[value];
    const auto folded = [&](Value old) {
      const Dims shape = padded_shape(old);
      return ir::with({shape.begin() + 1, shape.end()}, 0, shape[0] * shape[1]);
    };
    std::vector<Value> operands = node.operands;
    for (Value& side : operands)
      side = ir::reshape(b_, padded_with(side, ir::number_of(0, graph_[side].dtype)), folded(side));
    const Value sums = b_.add(node.primitive, operands, node.dtype, folded(value));
    return from_padded(value, ir::reshape(b_, sums, padded_shape(value)));
  }
};

}  // namespace

std::optional<SequenceGraph> pack_sequences(const SequenceGraph& one_sequence) {
  try {
    // As a reduction, the pooling of tokens by attention needs no padded copy of them.
    const ir::Graph graph = remove_dead_nodes(expand_small_matmuls(one_sequence.graph));
    return Packer(graph).run(one_sequence.terms);
  } catch (const CannotPack&) {
    return std::nullopt;
  }
}

}  // namespace lw::passes
