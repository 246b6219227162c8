#include "onnx/hints.h"

#include <algorithm>
#include <map>

#include "onnx/region_model.h"

namespace lw::onnx {
namespace {

// Exporters write "?", "-1" or "None" for sizes that have nothing to do with each other.
bool names_one_size(const std::string& name, const TensorInfo& input) {
  const bool is_word = !name.empty() && (std::isalpha(static_cast<unsigned char>(name[0])) != 0 || name[0] == '_');
  return is_word && name != "None" && std::ranges::count(input.dim_names, name) == 1;
}

// Calls `visit` with the input, the axis and the Dim of each free size, until it gives false.
template <typename Types, typename Visit>
bool all_free_sizes(Types& types, const Visit& visit) {
  for (size_t input = 0; input < types.size(); ++input) {
    auto& shape = types[input].shape;
    for (size_t axis = 0; shape && axis < shape->size(); ++axis) {
      if ((*shape)[axis].is_symbol && !visit(input, axis, (*shape)[axis])) return false;
    }
  }
  return true;
}

}  // namespace

Hints::Hints(std::vector<TensorInfo> inputs, bool follows_names) : inputs_(std::move(inputs)) {
  std::map<std::string_view, int64_t> named;
  for (const TensorInfo& input : inputs_) {
    ValueType& type =
        likely_.emplace_back(is_plain(input.dtype) ? ValueType{input.dtype} : ValueType{.foreign = encode_type(input)});
    if (!input.has_shape || !type.foreign.empty()) continue;
    std::vector<Dim>& shape = type.shape.emplace(fixed_dims(input.shape));
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (input.shape[axis] >= 0) continue;
      const std::string& name = input.dim_names[axis];
      const int64_t symbol =
          follows_names && names_one_size(name, input) ? named.emplace(name, symbols_).first->second : symbols_;
      has_equal_sizes_ = has_equal_sizes_ || symbol < symbols_;
      symbols_ = std::max(symbols_, symbol + 1);
      shape[axis] = {symbol, true};
    }
  }
}

std::optional<std::vector<int64_t>> Hints::sizes_in(std::span<const Tensor> request) const {
  std::vector<int64_t> sizes;
  sizes.reserve(symbols_);
  const auto agrees = [&](size_t input, size_t axis, const Dim& dim) {
    if (dim.number == std::ssize(sizes)) sizes.push_back(request[input].shape[axis]);
    return sizes[dim.number] == request[input].shape[axis];
  };
  return all_free_sizes(likely_, agrees) ? std::optional(std::move(sizes)) : std::nullopt;
}

std::vector<ValueType> Hints::types_in(std::span<const Tensor> request) const {
  std::vector<ValueType> types = likely_;
  int64_t unnamed = symbols_;
  for (size_t i = 0; i < types.size(); ++i) {
    if (types[i].shape || !types[i].foreign.empty()) continue;
    for (Dim& dim : types[i].shape.emplace(request[i].shape.size())) dim = {unnamed++, true};
  }
  std::map<std::pair<int64_t, int64_t>, int64_t> symbols;  // by the likely symbol and the size
  all_free_sizes(types, [&](size_t input, size_t axis, Dim& dim) {
    dim.number = symbols.try_emplace({dim.number, request[input].shape[axis]}, symbols.size()).first->second;
    return true;
  });
  return types;
}

std::vector<std::string> Hints::names_of(std::span<const ValueType> types, bool invents) const {
  std::vector<std::string> names;
  all_free_sizes(types, [&](size_t position, size_t axis, const Dim& dim) {
    if (dim.number < std::ssize(names)) return true;
    const TensorInfo& input = inputs_[position];
    std::string name = input.has_shape && names_one_size(input.dim_names[axis], input) ? input.dim_names[axis] : "";
    if (std::ranges::count(names, name) > 0) name.clear();
    names.push_back(name.empty() && invents ? text("{}.shape[{}]", input.name, axis) : name);
    return true;
  });
  return names;
}

std::string Hints::disagreement_in(std::span<const Tensor> request) const {
  std::vector<std::pair<size_t, int64_t>> first;  // the input and the size, by symbol
  std::string message;
  all_free_sizes(likely_, [&](size_t input, size_t axis, const Dim& dim) {
    if (dim.number == std::ssize(first)) first.emplace_back(input, request[input].shape[axis]);
    const auto [other, size] = first[dim.number];
    if (size == request[input].shape[axis]) return true;
    message = text("input {}: expected {}={} on axis {}, as in input {}, got {}", quote(inputs_[input].name),
                   printable(inputs_[input].dim_names[axis]), size, axis, quote(inputs_[other].name),
                   format_type(request[input]));
    return false;
  });
  return message;
}

}  // namespace lw::onnx
