#include "ir/size_arithmetic.h"

#include <algorithm>
#include <unordered_set>

namespace lw::ir {
namespace {

// No tensor has more than kLargestCount elements, so nor does `e` if it stays within the count of one.
bool is_within_a_tensor(const Builder& b, const Expr& e) {
  constexpr int kMostNodesSearched = 1 << 14;
  const auto not_empty = [](const Expr& size) {
    return substitute(size, [](const Atom& atom) { return Expr::size(atom.id) + 1; });
  };
  const Expr value = not_empty(e);
  std::unordered_set<uint64_t> tried;
  for (Value x = b.size() - 1; x >= std::max(b.size() - kMostNodesSearched, 0); --x) {
    uint64_t hash = 0;
    for (const Expr& size : b[x].shape) hash = mix_hash(hash, size.hash());
    if (!tried.insert(hash).second || constant_shape(b[x].shape)) continue;
    const Expr count = not_empty(product(b[x].shape));
    if (provably_non_negative(count - value) && provably_non_negative(count + value)) return true;
  }
  return false;
}

bool is_small_map_of_known_values(const Builder& b, const Node& node) {
  constexpr int64_t kMostElements = 128;
  const auto is_known = [&](Value operand) { return b[operand].operands.empty() && b[operand].as<Input>() == nullptr; };
  if (node.as<Map>() == nullptr || !holds_expr(node.dtype) || !std::ranges::all_of(node.operands, is_known))
    return false;
  const std::optional<int64_t> count = product(node.shape).constant();
  return count > 0 && count <= kMostElements;
}

}  // namespace

Value fold_sizes(Builder& b, Value x) {
  if (!is_small_map_of_known_values(b, b[x]) || b.known_integers(x)) return x;
  const Node node = b[x];

  Dims assumed_to_fit;
  MapBuilder probe(b);
  probe.set_size_test([&](const Expr& e, DType type) {
    // Where 64 bits do overflow, evaluating the size fails the request.
    if (type == DType::Int64) return magnitude(e, 1 << 20) < 0x1p63 || is_within_a_tensor(b, e);
    if (is_within_a_tensor(b, e)) return true;
    // A sum of a few sizes, such as the past length and the new one.
    if (magnitude(e, 1 << 24) > INT32_MAX) return false;
    assumed_to_fit.push_back(e);
    return true;
  });
  const auto load = [&](int operand, const Dims& at, std::optional<Scalar> mask) {
    return probe.load(node.operands[operand], at, mask);
  };
  Dims elements;
  for (int64_t position = 0; position < product(node.shape).constant_term(); ++position) {
    const Scalar element = probe.inline_body(node.as<Map>()->body, unflatten_index(position, node.shape), load);
    const std::optional<Expr> known = probe.as_expr(element);
    if (!known || known->varies()) return x;
    elements.push_back(*known);
  }

  for (const Expr& e : assumed_to_fit)
    b.require(less_equal(INT32_MIN, e) * less_equal(e, INT32_MAX), "the size {} does not fit int32", {e});
  return b.map(node.shape, [&](MapBuilder& m, const Dims& index) {
    return m.pick(flatten_index(index, node.shape), elements, node.dtype);
  });
}

}  // namespace lw::ir
