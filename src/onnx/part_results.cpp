// What a part hands on to the next: the rest of PartLowerer.
#include <algorithm>

#include "onnx/part_lowerer.h"

namespace lw::onnx {
namespace {

constexpr int64_t kMostKnownElements = 128;

}  // namespace

std::optional<ValueType> PartLowerer::type_of(std::string_view name) {
  if (const StoredTensor* stored = block_.initializer(name); stored != nullptr && !scope_.names.contains(name))
    scope_.names[name] = bind_initializer(*stored);
  const auto found = scope_.names.find(name);
  if (found == scope_.names.end()) return std::nullopt;
  const Binding& binding = found->second;
  if (!binding.value) return std::nullopt;
  ir::Dims shape = builder().shape(*binding.value);
  // The guard holds, so the size may stand for the number again. Smaller numbers are too often equal by chance.
  for (const auto& [size, number] : specialiser_.guards().equalities) {
    if (binding.has_fixed_sizes && number > 2) std::ranges::replace(shape, ir::Expr(number), size);
  }
  std::vector<Dim> dims = to_dims(shape);
  if (binding.count) dims.at(binding.count->axis) = {next_symbol_++, true};
  return ValueType{builder().dtype(*binding.value), std::move(dims)};
}

bool PartLowerer::is_whole() {
  const std::vector<TensorInfo>& declared = model().signature.outputs;
  if (!frontier_.is_start || part_.sources.size() != frontier_.names.size() || !specialiser_.guards().pins.empty())
    return false;
  return std::ranges::all_of(declared, [&](const TensorInfo& output) {
    return type_of(output.name) && !find(output.name).count && output.dtype != DType::Optional;
  });
}

Part PartLowerer::finish(const Names& results, bool is_rest) && {
  part_.is_whole = is_rest && is_whole();
  part_.result_names = part_.is_whole ? block_.outputs() : results;
  for (const std::string_view name : part_.result_names) part_.results.push_back(add_result(name));
  part_.guards = std::move(specialiser_.guards());
  part_.graph = std::move(builder()).finish(outputs_);
  return std::move(part_);
}

Part::Result PartLowerer::add_result(std::string_view name) {
  const std::optional<ValueType> type = type_of(name);
  const Binding binding = find(name);
  if (!type || !binding.value)
    fail(ErrorKind::InvalidModel, "{}: {} is left out by the function that gives it", model().name, quote(name));
  Part::Result result{*type};
  const ir::Dims shape = builder().shape(*binding.value);
  const bool is_small =
      ir::product(shape).constant().value_or(INT64_MAX) <= kMostKnownElements && ir::constant_shape(shape);
  const bool may_be_sizes = is_small && !binding.count && !binding.has_fixed_sizes && !part_.is_whole &&
                            (type->dtype == DType::Int64 || type->dtype == DType::Int32 || type->dtype == DType::Bool);
  if (const auto elements = may_be_sizes ? builder().known_integers(*binding.value) : std::nullopt) {
    result.elements = *elements;
    result.type.contents = to_dims(*elements);
  } else {
    result.port = add_output(name, *binding.value);
  }
  if (binding.count) {
    add_output(name, binding.count->count);
    result.counted_axis = binding.count->axis;
  }
  return result;
}

size_t PartLowerer::add_output(std::string_view name, ir::Value value) {
  outputs_.push_back(value);
  part_.signature.outputs.push_back({std::string(name), builder().dtype(value)});
  return outputs_.size() - 1;
}

// Equal expressions get one symbol, so that the next part knows them to be equal.
std::vector<Dim> PartLowerer::to_dims(const ir::Dims& exprs) {
  std::vector<Dim> dims;
  for (const ir::Expr& expr : exprs) {
    if (expr.constant()) {
      dims.push_back({expr.constant_term()});
      continue;
    }
    auto found = std::ranges::find(symbols_, expr, &std::pair<ir::Expr, int64_t>::first);
    if (found == symbols_.end()) found = symbols_.insert(found, {expr, next_symbol_++});
    dims.push_back({found->second, true});
  }
  return dims;
}

}  // namespace lw::onnx
