#include "plan/composer.h"

#include "plan/fusion.h"

namespace lw::plan {

ir::Scalar Composer::element(ir::Value value, const ir::Dims& index, std::optional<ir::Scalar> mask) {
  const ir::Node& node = graph_[value];
  if (const std::optional<Storage>& stored = storage_[value]) {
    return body_.load_operand(stored->buffer, node.dtype, {position_in(stored->order, index, node.shape)}, mask);
  }
  if (value == gemm_) {
    const int64_t second = mod(flatten_index(index, node.shape), 2).constant_term();
    return body_.accumulator(node.dtype, takes_pairs_ ? ir::kFirstOfPair + static_cast<int>(second) : 0);
  }

  const int mask_id = mask ? mask->id : -1;
  for (auto [entry, end] = computed_.equal_range(value); entry != end; ++entry) {
    if (entry->second.mask == mask_id && entry->second.index == index) return entry->second.result;
  }
  const ir::Scalar result = compute(node, index, mask);
  computed_.emplace(value, Computed{index, mask_id, result});
  return result;
}

ir::Scalar Composer::compute(const ir::Node& node, const ir::Dims& index, std::optional<ir::Scalar> mask) {
  if (const auto* reduce = node.as<ir::Reduce>()) {
    const ir::Scalar x = element(node.operands[0], reduced_index(graph_, node, index, column_));
    return body_.over_columns(ir::Op::Reduce, reduce->combine, x);
  }
  if (const auto* scan = node.as<ir::Scan>()) {
    return body_.over_columns(ir::Op::Scan, scan->combine, element(node.operands[0], index));
  }
  const auto* map = node.as<ir::Map>();
  ensure(map != nullptr, "a value that cannot be inlined is stored");
  return inline_body(map->body, node.operands, index, mask);
}

ir::Scalar Composer::inline_body(const ir::Body& body, std::span<const ir::Value> operands, const ir::Dims& index,
                                 std::optional<ir::Scalar> mask) {
  const auto load = [&](int operand, const ir::Dims& at, std::optional<ir::Scalar> where) {
    return element(operands[operand], at, where);
  };
  return body_.inline_body(body, index, load, mask);
}

}  // namespace lw::plan
