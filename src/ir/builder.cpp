#include "ir/builder.h"

#include <algorithm>

#include "base/evictable.h"
#include "ir/arithmetic.h"

namespace lw::ir {
namespace {

// Enough for any shape, pads or split sizes. Larger constants are computed when the weights are prepared.
constexpr int64_t kMostFoldedElements = 128;

// A map without operands that is no longer than this is repeated in its users.
constexpr int kMostRepeatedInstructions = 8;
// The same where one fixed element is read, after which little is usually left of it.
constexpr int kMostFoldedInstructions = 4 * kMostFoldedElements;

bool is_known(const Node& node) {
  return node.as<Constant>() != nullptr || (node.as<Map>() != nullptr && node.operands.empty());
}

uint64_t hash_of(const Node& node) {
  uint64_t hash = mix_hash(node.primitive.index(), static_cast<uint64_t>(node.dtype));
  for (const Value operand : node.operands) hash = mix_hash(hash, operand);
  for (const Expr& dim : node.shape) hash = mix_hash(hash, dim.hash());
  if (const auto* map = node.as<Map>()) {
    for (const Instruction& in : map->body.instructions) hash = mix_hash(hash, in.hash());
  } else if (const auto* constant = node.as<Constant>()) {
    hash = mix_hash(hash, constant->hash());
  }
  return hash;
}

// The elements of a small tensor of constant shape, or nothing for any other.
std::optional<std::vector<Scalar>> elements_of(const Dims& shape, const std::function<Scalar(const Dims&)>& element) {
  const std::optional<int64_t> count = constant_shape(shape) ? product(shape).constant() : std::nullopt;
  if (!count || *count > kMostFoldedElements) return std::nullopt;
  std::vector<Scalar> elements;
  elements.reserve(*count);
  for (int64_t position = 0; position < *count; ++position)
    elements.push_back(element(unflatten_index(position, shape)));
  return elements;
}

std::optional<Tensor> to_tensor(const std::vector<Scalar>& elements, DType dtype, const Dims& shape) {
  std::vector<Number> numbers;
  for (const Scalar element : elements) {
    const Instruction& in = (*element.builder)[element];
    if (in.op != Op::Constant) return std::nullopt;
    numbers.push_back(in.constant);
  }
  Tensor tensor = Tensor::allocate(dtype, evaluate(shape, {}));
  store_elements(numbers, tensor.data, dtype, 0);
  return tensor;
}

std::optional<Dims> to_exprs(const std::vector<Scalar>& elements) {
  Dims values;
  for (const Scalar element : elements) {
    const std::optional<Expr> value = element.builder->as_expr(element);
    if (!value || value->varies()) return std::nullopt;
    values.push_back(*value);
  }
  return values;
}

// The element of an integer constant that counts up evenly along its one long axis, as a folded `arange` does.
std::optional<Expr> counted_element(const Tensor& stored, const Dims& index) {
  constexpr int64_t kLongestCount = int64_t{1} << 20U;
  const int64_t count = stored.count();
  const auto axis = std::ranges::find(stored.shape, count);
  if (stored.dtype != DType::Int64 || axis == stored.shape.end() || count > kLongestCount) return std::nullopt;
  const Tensor numbers = resident(stored);
  const auto at = [&](int64_t i) { return load_element(numbers.data, numbers.dtype, i).integer; };
  if (at(0) < 0 || at(0) > kLongestCount || at(1) <= at(0) || at(1) > kLargestCount / count) return std::nullopt;
  const int64_t step = at(1) - at(0);
  for (int64_t i = 2; i < count; ++i) {
    if (at(i) != at(0) + i * step) return std::nullopt;
  }
  return count > 2 || at(0) == 0 ? std::optional(index[axis - stored.shape.begin()] * step + at(0)) : std::nullopt;
}

}  // namespace

Scalar MapBuilder::load(Value value, const Dims& index, std::optional<Scalar> mask) {
  const Node& node = graph_[value];
  ensure(index.size() == node.shape.size(), "an index has its tensor's rank");
  if (mask && as_expr(*mask) == Expr(0)) return constant(0.0, node.dtype);
  const auto masked = [&](Scalar x) { return mask ? select(*mask, x, constant(0.0, node.dtype)) : x; };
  const bool is_fixed_element = constant_shape(index).has_value();

  if (const auto* known = node.as<Constant>()) {
    const int64_t count = known->tensor.count();
    if (is_fixed_element || count <= 1) {
      const int64_t position = count <= 1 ? 0 : flatten_index(index, node.shape).constant_term();
      // Out of range only under a mask, or where a requirement fails.
      if (position < 0 || position >= count) return constant(0.0, node.dtype);
      return masked(constant(load_element(resident(known->tensor).data, node.dtype, position), node.dtype));
    }
    if (const std::optional<Expr> counted = counted_element(known->tensor, index)) return masked(this->index(*counted));
  }
  if (const auto* map = node.as<Map>()) {
    const bool is_formula = node.operands.empty() && map->body.size() <= (is_fixed_element ? kMostFoldedInstructions
                                                                                           : kMostRepeatedInstructions);
    const auto is_long = [](const Instruction& in) { return is_intricate(in.index); };
    if ((is_formula || map->body.is_view()) && std::ranges::none_of(map->body.instructions, is_long)) {
      const auto through = [&](int operand, const Dims& at, std::optional<Scalar> where) {
        return load(node.operands[operand], at, where);
      };
      return masked(inline_body(map->body, index, through, mask));
    }
  }
  return load_operand(value, node.dtype, index, mask);
}

Builder Builder::successor_of(const Graph& graph) {
  Builder builder;
  builder.graph_.size_names = graph.size_names;
  builder.graph_.requirements = graph.requirements;
  for (size_t i = 0; i < graph.requirements.size(); ++i)
    builder.requirements_by_hash_.emplace(graph.requirements[i].condition.hash(), i);
  builder.graph_.checks = graph.checks;
  builder.graph_.random_key = graph.random_key;
  return builder;
}

Expr Builder::add_size(std::string name) {
  graph_.size_names.push_back(std::move(name));
  return Expr::size(static_cast<int>(graph_.size_names.size()) - 1);
}

Value Builder::input(DType dtype, Dims shape) {
  const auto position = static_cast<int>(graph_.inputs.size());
  return graph_.inputs.emplace_back(add(Input{position}, {}, dtype, std::move(shape)));
}

Value Builder::constant(Tensor tensor) {
  const DType dtype = tensor.dtype;
  Dims shape = to_dims(tensor.shape);
  return add(Constant{std::move(tensor)}, {}, dtype, std::move(shape));
}

Value Builder::random_key() {
  if (graph_.random_key) return graph_.inputs[*graph_.random_key];
  graph_.random_key = graph_.inputs.size();
  return input(DType::UInt64, {2});
}

Value Builder::map(const Dims& shape, const ElementFunction& element) {
  MapBuilder m(*this);
  const Dims index = loop_index(shape);
  Scalar result = element(m, index);
  const DType dtype = result.type();
  if (product(shape) == 0) result = m.constant(0.0, dtype);

  std::vector<Value> operands;
  Body body = m.finish(result, operands);
  if (body.is_view() && body.result().index == index && graph_[operands[0]].shape == shape) return operands[0];
  if (const std::optional<Value> folded = fold(body, operands, shape)) return *folded;
  return add(Map{std::move(body)}, std::move(operands), dtype, shape);
}

std::optional<Value> Builder::fold(const Body& body, const std::vector<Value>& operands, const Dims& shape) {
  if (operands.empty() && body.size() == 1 && product(shape) != 1) return std::nullopt;
  if (!std::ranges::all_of(operands, [&](Value operand) { return is_known(graph_[operand]); })) return std::nullopt;
  MapBuilder m(*this);
  const auto load = [&](int operand, const Dims& at, std::optional<Scalar> mask) {
    return m.load(operands[operand], at, mask);
  };
  const auto elements = elements_of(shape, [&](const Dims& index) { return m.inline_body(body, index, load); });
  if (!elements) return std::nullopt;

  const DType dtype = body.result().type;
  if (std::optional<Tensor> tensor = to_tensor(*elements, dtype, shape)) return constant(*std::move(tensor));
  if (operands.empty() || !to_exprs(*elements)) return std::nullopt;

  // Sizes: a map without operands, which picks its element by position.
  const Expr position = flatten_index(loop_index(shape), shape);
  Scalar picked = elements->back();
  for (auto i = static_cast<int64_t>(elements->size()) - 2; i >= 0; --i) {
    picked = m.select(m.condition(less_equal(position, i)), (*elements)[i], picked);
  }
  std::vector<Value> none;
  return add(Map{m.finish(picked, none)}, {}, dtype, shape);
}

Value Builder::add(Primitive primitive, std::vector<Value> operands, DType dtype, Dims shape) {
  for (const Expr& dim : shape) {
    if (dim.constant() && dim.constant_term() < 0)
      fail(ErrorKind::InvalidModel, "the shape {} has a negative size", format(shape));
  }
  Node node{std::move(primitive), std::move(operands), dtype, std::move(shape), origin_};
  const uint64_t hash = hash_of(node);
  for (auto [match, end] = by_hash_.equal_range(hash); match != end; ++match) {
    const Node& other = graph_[match->second];
    if (other.operands == node.operands && other.dtype == dtype && other.shape == node.shape &&
        other.primitive == node.primitive) {
      return match->second;
    }
  }
  graph_.nodes.push_back(std::move(node));
  by_hash_.emplace(hash, graph_.size() - 1);
  return graph_.size() - 1;
}

void Builder::require(const Expr& condition, std::string message, Dims values) {
  if (condition == 1) return;
  Requirement requirement{condition, origin_, std::move(message), std::move(values)};
  if (condition == 0) {
    fail(ErrorKind::InvalidModel, "{}",
         requirement.explain([&](const Expr& e) { return to_string(e, graph_.size_names); }));
  }
  const uint64_t hash = condition.hash();
  for (auto [match, end] = requirements_by_hash_.equal_range(hash); match != end; ++match) {
    if (graph_.requirements[match->second].condition == condition) return;
  }
  requirements_by_hash_.emplace(hash, graph_.requirements.size());
  graph_.requirements.push_back(std::move(requirement));
}

bool Builder::agree_on_trials(const Expr& x, const Expr& y, Trials trials) const {
  return std::ranges::all_of(std::array{1000, 2047, 2048, 3333, 4099}, [&](int64_t first) {
    std::vector<int64_t> sizes(graph_.size_names.size(), first);
    for (size_t i = 0; i < sizes.size() && trials == Trials::UnequalSizes; ++i)
      sizes[i] += 97 * static_cast<int64_t>(i);
    try {
      return evaluate(x, sizes) == evaluate(y, sizes);
    } catch (const Error&) {
      return false;  // a product of many such sizes overflows
    }
  });
}

int Builder::add_check(std::string source, const Expr& extent) {
  return add_check(IndexCheck{origin_, std::move(source), extent});
}

int Builder::add_check(std::string message) {
  return add_check(IndexCheck{.origin = origin_, .message = std::move(message)});
}

int Builder::add_check(IndexCheck check) {
  graph_.checks.push_back(std::move(check));
  return static_cast<int>(graph_.checks.size()) - 1;
}

std::optional<Dims> Builder::known_integers(Value value) const {
  constexpr int64_t kMostIntegers = 1 << 16;
  const Node& node = graph_[value];
  if (is_float(node.dtype) || !is_known(node)) return std::nullopt;
  if (const auto* known = node.as<Constant>(); known != nullptr && known->tensor.count() <= kMostIntegers) {
    const Tensor tensor = resident(known->tensor);
    Dims values;
    for (int64_t i = 0; i < tensor.count(); ++i) values.emplace_back(load_element(tensor.data, node.dtype, i).integer);
    return values;
  }
  MapBuilder m(*this);
  const auto elements = elements_of(node.shape, [&](const Dims& index) { return m.load(value, index); });
  return elements ? to_exprs(*elements) : std::nullopt;
}

std::optional<Tensor> Builder::known_tensor(Value value) const {
  const Node& node = graph_[value];
  if (const auto* known = node.as<Constant>()) return resident(known->tensor);
  if (!is_known(node)) return std::nullopt;
  MapBuilder m(*this);
  const auto elements = elements_of(node.shape, [&](const Dims& index) { return m.load(value, index); });
  return elements ? to_tensor(*elements, node.dtype, node.shape) : std::nullopt;
}

Graph Builder::finish(std::vector<Value> outputs) && {
  graph_.outputs = std::move(outputs);
  return std::move(graph_);
}

}  // namespace lw::ir
