#include "onnx/specialiser.h"

#include <algorithm>

#include "ir/arithmetic.h"
#include "ir/ops.h"

namespace lw::onnx {
namespace {

constexpr int64_t kMostPinnedElements = 128;

}  // namespace

ir::Value known_value(ir::Builder& builder, DType dtype, const ir::Dims& elements, const ir::Dims& shape) {
  return ir::cast(builder, ir::integers(builder, elements, shape), dtype);
}

ir::Expr Specialiser::add_size(std::string name, int64_t sample) {
  samples_.push_back(sample);
  return builder_.add_size(std::move(name));
}

std::optional<ir::Value> Specialiser::pin(ir::Value input, size_t position, const Tensor& given, int64_t least) {
  if (const auto found = pinned_.find(position); found != pinned_.end()) return found->second;
  if (given.count() > kMostPinnedElements) return std::nullopt;
  Guards::Pin& pin = guards_.pins.emplace_back(Guards::Pin{position, Tensor::allocate(given.dtype, given.shape)});
  pin.least = least;
  std::copy_n(static_cast<const char*>(given.data), given.bytes(), static_cast<char*>(pin.example.data));
  for (int64_t i = 0; i < given.count(); ++i) pin.is_free.push_back(size_at(given, i, least).has_value());
  if (std::ranges::count(pin.is_free, true) == 0) return pinned_[position] = builder_.constant(pin.example);

  ir::Dims elements;
  for (int64_t i = 0; i < given.count(); ++i) {
    const int64_t number = size_at(given, i, least).value_or(ir::load_element(given.data, given.dtype, i).integer);
    elements.push_back(pin.is_free[i] ? add_size(text("{}[{}]", builder_[input].origin, i), number) : number);
  }
  const ir::Value value = known_value(builder_, given.dtype, elements, ir::to_dims(given.shape));
  if (is_float(given.dtype)) whole_floats_[value] = {elements[0], pin.example};
  return pinned_[position] = value;
}

std::optional<ir::Value> Specialiser::fix_pinned(ir::Value value) {
  const auto found = whole_floats_.find(value);
  if (found == whole_floats_.end()) return std::nullopt;
  guard(found->second.first);
  return builder_.constant(found->second.second);
}

bool Specialiser::depends_on_sizes(ir::Value value) const {
  if (builder_[value].as<ir::Constant>() != nullptr) return false;
  const std::optional<ir::Dims> elements = builder_.known_integers(value);
  return elements && !ir::constant_shape(*elements);
}

int64_t Specialiser::guard(const ir::Expr& number) {
  const std::pair equality(number, evaluate(number, samples_));
  if (!number.constant() && std::ranges::count(guards_.equalities, equality) == 0)
    guards_.equalities.push_back(equality);
  return equality.second;
}

bool Specialiser::assume(const ir::Expr& condition) {
  if (guards_.is_from_sample && evaluate(condition, samples_) == 0) return false;
  const std::pair equality(condition, int64_t{1});
  if (std::ranges::count(guards_.equalities, equality) == 0) guards_.equalities.push_back(equality);
  return true;
}

// Without a request this is only a trial, and no stage depends on it.
ir::Dims Specialiser::fix(ir::Dims numbers, size_t first) {
  for (size_t i = first; i < numbers.size(); ++i)
    numbers[i] = guards_.is_from_sample ? guard(numbers[i]) : evaluate(numbers[i], samples_);
  return numbers;
}

ir::Value Specialiser::fix(ir::Value value, int first_axis) {
  const ir::Dims shape = fix(builder_.shape(value), first_axis);
  if (depends_on_sizes(value)) {
    return known_value(builder_, builder_.dtype(value), fix(builder_.known_integers(value).value_or(ir::Dims()), 0),
                       shape);
  }
  if (shape == builder_.shape(value)) return value;
  return builder_.map(shape, [&](ir::MapBuilder& m, const ir::Dims& index) { return m.load(value, index); });
}

}  // namespace lw::onnx
