#include "onnx/specialiser.h"

#include <algorithm>

#include "ir/arithmetic.h"
#include "ir/ops.h"

namespace lw::onnx {
namespace {

constexpr int64_t kMostPinnedElements = 128;

// 0 and the negative numbers have meanings of their own to operators that take sizes, and huge ones mean "to the end".
std::optional<int64_t> size_at(const Tensor& tensor, int64_t position) {
  if (tensor.dtype != DType::Int64 && tensor.dtype != DType::Int32) return std::nullopt;
  const int64_t number = ir::load_element(tensor.data, tensor.dtype, position).integer;
  return number > 0 && number <= ir::kLargestCount ? std::optional(number) : std::nullopt;
}

bool have_equal_element(const Tensor& a, const Tensor& b, int64_t position) {
  const size_t width = size_of(a.dtype);
  const size_t offset = position * width;
  return std::memcmp(static_cast<const char*>(a.data) + offset, static_cast<const char*>(b.data) + offset, width) == 0;
}

}  // namespace

bool Guards::hold(std::vector<int64_t>& sizes, const Contents& contents) const {
  for (const Pin& pin : pins) {
    if (!contents) return false;
    const Tensor given = contents(pin.value);
    if (given.shape != pin.example.shape) return false;
    for (int64_t i = 0; i < given.count(); ++i) {
      const std::optional<int64_t> size = pin.is_free[i] ? size_at(given, i) : std::nullopt;
      if (size) sizes.push_back(*size);
      if (pin.is_free[i] ? !size : !have_equal_element(given, pin.example, i)) return false;
    }
  }
  return std::ranges::all_of(equalities,
                             [&](const auto& equality) { return evaluate(equality.first, sizes) == equality.second; });
}

ir::Value known_value(ir::Builder& builder, DType dtype, const ir::Dims& elements, const ir::Dims& shape) {
  return ir::cast(builder, ir::integers(builder, elements, shape), dtype);
}

ir::Expr Specialiser::add_size(std::string name, int64_t sample) {
  samples_.push_back(sample);
  return builder_.add_size(std::move(name));
}

std::optional<ir::Value> Specialiser::pin(ir::Value input, size_t position) {
  if (const auto found = pinned_.find(position); found != pinned_.end()) return found->second;
  const Tensor given = contents_(position);
  if (given.count() > kMostPinnedElements) return std::nullopt;
  Guards::Pin& pin = guards_.pins.emplace_back(Guards::Pin{position, Tensor::allocate(given.dtype, given.shape)});
  std::copy_n(static_cast<const char*>(given.data), given.bytes(), static_cast<char*>(pin.example.data));
  for (int64_t i = 0; i < given.count(); ++i) pin.is_free.push_back(size_at(given, i).has_value());
  if (std::ranges::count(pin.is_free, true) == 0) return pinned_[position] = builder_.constant(pin.example);

  ir::Dims elements;
  for (int64_t i = 0; i < given.count(); ++i) {
    const int64_t number = ir::load_element(given.data, given.dtype, i).integer;
    elements.push_back(pin.is_free[i] ? add_size(text("{}[{}]", builder_[input].origin, i), number) : number);
  }
  return pinned_[position] = known_value(builder_, given.dtype, elements, ir::to_dims(given.shape));
}

bool Specialiser::depends_on_sizes(ir::Value value) const {
  if (builder_[value].as<ir::Constant>() != nullptr) return false;
  const std::optional<ir::Dims> elements = builder_.known_integers(value);
  return elements && !ir::constant_shape(*elements);
}

ir::Dims Specialiser::fix(ir::Dims numbers, size_t first) {
  for (size_t i = first; i < numbers.size(); ++i) {
    if (numbers[i].constant()) continue;
    const std::pair equality(numbers[i], evaluate(numbers[i], samples_));
    if (std::ranges::count(guards_.equalities, equality) == 0) guards_.equalities.push_back(equality);
    numbers[i] = equality.second;
  }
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
