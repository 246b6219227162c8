// The body is evaluated on descriptions of its values, each of which stands for that value in every round.
#include "onnx/bag_loop.h"

#include <algorithm>
#include <variant>

#include "onnx/operators/common.h"

namespace lw::onnx {
namespace {

struct Round {};
struct True {};

// The round's own entry of a vector, with `rank` axes of size 1.
struct Entry {
  Value vector = 0;
  size_t rank = 0;
};

// Its first axis runs over a stretch of `length` positions, which the round's entries of two vectors bound.
struct Stretch {
  using Element = std::function<Scalar(MapBuilder&, const Expr& position, const Dims& rest, Scalar is_needed)>;

  Value starts = 0;
  Value ends = 0;
  Expr length;
  Dims rest;  // the sizes of its other axes
  Element element;
  DType dtype = DType::Float32;
};

// What all rounds give, along a new first axis.
struct Stacked {
  Value all = 0;
};

// A plain Value is the same in every round.
using Description = std::variant<std::monostate, Value, Round, True, Entry, Stretch, Stacked>;

std::optional<int64_t> integer_of(const Node& node, std::string_view name, int64_t fallback) {
  const Attribute* given = node.attribute(name);
  if (given == nullptr) return fallback;
  return given->ints.size() == 1 ? std::optional(given->ints[0]) : std::nullopt;
}

class BagLoop {
 public:
  BagLoop(Builder& b, const Scope& scope, Expr rounds) : b_(b), scope_(scope), rounds_(std::move(rounds)) {}

  std::optional<Value> run(const Graph& body) {
    own_ = {{body.inputs[0], Round()}, {body.inputs[1], True()}};
    for (const StoredTensor& stored : body.initializers) own_[stored.name] = constant(stored);
    for (const Node* node : live_nodes(body)) {
      if (!node->domain.empty() || node->outputs.size() != 1) return std::nullopt;
      own_[node->outputs[0]] = evaluate(*node);
    }
    const Description result = find(body.outputs[1]);
    if (!is_true(find(body.outputs[0])) || !std::holds_alternative<Stacked>(result)) return std::nullopt;
    for (const Value vector : indexed_)
      b_.require(less_equal(rounds_, b_.shape(vector)[0]), "it has {} rounds and {} bounds",
                 {rounds_, b_.shape(vector)[0]});
    return std::get<Stacked>(result).all;
  }

  Description find(std::string_view name) const {
    if (const auto found = own_.find(name); found != own_.end()) return found->second;
    const Binding outer = scope_.find(name);
    return outer.value && outer.refusal.empty() ? Description(*outer.value) : Description();
  }

  bool is_true(const Description& value) const {
    return std::holds_alternative<True>(value) || integers_of(value) == Dims{1};
  }

 private:
  Description constant(const StoredTensor& stored) const {
    return stored.tensor && stored.tensor->shape.size() <= 1 ? Description(b_.constant(*stored.tensor)) : Description();
  }

  std::optional<Dims> integers_of(const Description& value) const {
    return std::holds_alternative<Value>(value) ? b_.known_integers(std::get<Value>(value)) : std::nullopt;
  }

  Description input(const Node& node, size_t position) const {
    return position < node.inputs.size() ? find(node.inputs[position]) : Description();
  }

  // From the attribute or, in later opsets, the input.
  std::optional<Dims> axes_of(const Node& node) const {
    const Attribute* axes = node.attribute("axes");
    return axes != nullptr ? ir::to_dims(axes->ints) : integers_of(input(node, 1));
  }

  Description evaluate(const Node& node) {
    const std::string_view type = node.op_type;
    if (std::ranges::any_of(node.attributes, [](const Attribute& given) { return !given.reference.empty(); }))
      return {};
    if (const Attribute* value = node.attribute("value"); type == "Constant" && value != nullptr && value->tensor)
      return constant(*value->tensor);
    if (type == "Identity") return input(node, 0);
    if (type == "Cast" && integer_of(node, "to", 0) == static_cast<int>(DType::Bool) && is_true(input(node, 0)))
      return True();
    if (type == "Gather" && integer_of(node, "axis", 0) == 0) return gather(node);
    if (type == "Unsqueeze") return unsqueeze(input(node, 0), axes_of(node));
    if (type == "Slice") return slice(node);
    if (type == "Mul") return multiply(input(node, 0), input(node, 1));
    const bool reduces = type == "ReduceSum" || type == "ReduceMean" || type == "ReduceMax";
    const Description reduced = input(node, 0);
    if (reduces && std::holds_alternative<Stretch>(reduced) && axes_of(node) == Dims{0} &&
        integer_of(node, "keepdims", 1) == 0)
      return reduce(std::get<Stretch>(reduced), type == "ReduceMax" ? Op::Max : Op::Add, type == "ReduceMean");
    return {};
  }

  Description gather(const Node& node) {
    const Description source = input(node, 0);
    const Description indices = input(node, 1);
    if (!std::holds_alternative<Value>(source) || b_.rank(std::get<Value>(source)) == 0) return {};
    const Value table = std::get<Value>(source);
    const Dims shape = b_.shape(table);
    if (std::holds_alternative<Round>(indices) && shape.size() == 1 && ir::holds_expr(b_.dtype(table)))
      return Entry{indexed_.emplace_back(table)};
    const auto* ids = std::get_if<Stretch>(&indices);
    if (ids == nullptr || !ids->rest.empty() || is_float(ids->dtype)) return {};
    require_readable(b_, shape[0], {rounds_, ids->length});
    const int check = b_.add_check(printable(node.inputs[1]), shape[0]);
    const auto row = [=, id = ids->element](MapBuilder& m, const Expr& position, const Dims& rest, Scalar is_needed) {
      return m.load(table,
                    joined({{m.checked_index(id(m, position, {}, is_needed), shape[0], check, is_needed)}, rest}));
    };
    return Stretch{ids->starts, ids->ends, ids->length, part(shape, 1), row, b_.dtype(table)};
  }

  static Description unsqueeze(const Description& value, const std::optional<Dims>& axes) {
    if (const auto* entry = std::get_if<Entry>(&value); entry != nullptr && entry->rank == 0 && axes == Dims{0})
      return Entry{entry->vector, 1};
    const auto* vector = std::get_if<Stretch>(&value);
    if (vector == nullptr || !vector->rest.empty() || axes != Dims{1}) return {};
    Stretch column = *vector;
    column.rest = {1};
    column.element = [element = vector->element](MapBuilder& m, const Expr& position, const Dims& /*rest*/,
                                                 Scalar is_needed) { return element(m, position, {}, is_needed); };
    return column;
  }

  Description slice(const Node& node) const {
    const std::array given{input(node, 0), input(node, 1), input(node, 2)};
    const auto* whole = std::get_if<Value>(given.data());
    const auto* start = std::get_if<Entry>(&given[1]);
    const auto* end = std::get_if<Entry>(&given[2]);
    if (whole == nullptr || b_.rank(*whole) == 0 || start == nullptr || end == nullptr || start->rank + end->rank != 2)
      return {};
    if (node.inputs.size() > 3 && integers_of(input(node, 3)) != Dims{0}) return {};
    if (node.inputs.size() > 4 && integers_of(input(node, 4)) != Dims{1}) return {};
    const auto element = [x = *whole](MapBuilder& m, const Expr& position, const Dims& rest, Scalar is_needed) {
      return m.load(x, joined({{position}, rest}), is_needed);
    };
    const Dims shape = b_.shape(*whole);
    return Stretch{start->vector, end->vector, shape[0], part(shape, 1), element, b_.dtype(*whole)};
  }

  // Rows by a column of weights.
  static Description multiply(const Description& first, const Description& second) {
    const auto* rows = std::get_if<Stretch>(&first);
    const auto* weights = std::get_if<Stretch>(&second);
    if (rows == nullptr || weights == nullptr) return {};
    if (rows->rest == Dims{1}) std::swap(rows, weights);
    if (rows->starts != weights->starts || rows->ends != weights->ends || rows->dtype != weights->dtype ||
        rows->rest.size() != 1 || weights->rest != Dims{1} || rows->length != weights->length)
      return {};
    Stretch product = *rows;
    product.element = [row = rows->element, weight = weights->element](MapBuilder& m, const Expr& position,
                                                                       const Dims& rest, Scalar is_needed) {
      return row(m, position, rest, is_needed) * weight(m, position, {0}, is_needed);
    };
    return product;
  }

  Description reduce(const Stretch& rows, Op combine, bool is_mean) const {
    if (!is_float(rows.dtype)) return {};
    const auto bound = [&](MapBuilder& m, Value vector, const Expr& round) {
      const Scalar given = cast(m.load(vector, {round}), DType::Int64);
      const Scalar length = m.index(rows.length);
      return apply(Op::Min, apply(Op::Max, select(apply(Op::Less, given, 0.0), given + length, given), 0.0), length);
    };
    const auto count = [&](MapBuilder& m, const Dims& index) {
      return bound(m, rows.ends, index[0]) - bound(m, rows.starts, index[0]);
    };
    const auto term = [&](MapBuilder& m, const Dims& index, const Expr& step, Scalar is_needed) {
      const Expr position =
          m.checked_index(bound(m, rows.starts, index[0]) + m.index(step), rows.length, MapBuilder::kUnreported);
      return widen(rows.element(m, position, part(index, 1), is_needed));
    };
    const Value totals = ir::reduce_ragged(b_, combine, joined({{rounds_}, rows.rest}), rows.length, count, term);
    return Stacked{b_.map(b_.shape(totals), [&](MapBuilder& m, const Dims& index) {
      const Scalar total = m.load(totals, index);
      return cast(is_mean ? total / cast(apply(Op::Max, count(m, index), 1.0), total.type()) : total, rows.dtype);
    })};
  }

  Builder& b_;
  const Scope& scope_;
  Expr rounds_;
  std::unordered_map<std::string_view, Description> own_;
  std::vector<Value> indexed_;  // by the round
};

}  // namespace

std::optional<Value> lower_bag_loop(Builder& b, const Node& loop, const Scope& scope) {
  const Attribute* body = loop.attribute("body");
  if (loop.inputs.size() != 2 || loop.outputs.size() != 1 || body == nullptr || body->graphs.size() != 1)
    return std::nullopt;
  const Graph& graph = body->graphs[0];
  const Binding trips = scope.find(loop.inputs[0]);
  const std::optional<Dims> rounds =
      trips.value && trips.refusal.empty() ? b.known_integers(*trips.value) : std::nullopt;
  if (!rounds || rounds->size() != 1 || graph.inputs.size() != 2 || graph.outputs.size() != 2) return std::nullopt;
  b.set_origin(describe(loop));
  BagLoop bags(b, scope, max(rounds->front(), 0));
  return loop.inputs[1].empty() || bags.is_true(bags.find(loop.inputs[1])) ? bags.run(graph) : std::nullopt;
}

}  // namespace lw::onnx
