#include "onnx/guards.h"

#include <algorithm>
#include <cmath>

#include "ir/arithmetic.h"
#include "ir/graph.h"

namespace lw::onnx {
namespace {

bool have_equal_element(const Tensor& a, const Tensor& b, int64_t position) {
  const size_t width = size_of(a.dtype);
  const size_t offset = position * width;
  return std::memcmp(static_cast<const char*>(a.data) + offset, static_cast<const char*>(b.data) + offset, width) == 0;
}

}  // namespace

// The negative numbers have meanings of their own to operators that take sizes, and huge ones mean "to the end".
std::optional<int64_t> size_at(const Tensor& tensor, int64_t position, int64_t least) {
  if (tensor.dtype == DType::Float32 && tensor.count() == 1) {
    const double number = to_doubles(tensor)[0];
    const bool is_size = number >= 1 && number <= 1 << 24 && number == std::floor(number);
    return is_size ? std::optional(static_cast<int64_t>(number)) : std::nullopt;
  }
  if (tensor.dtype != DType::Int64 && tensor.dtype != DType::Int32) return std::nullopt;
  const int64_t number = ir::load_element(tensor.data, tensor.dtype, position).integer;
  return number >= least && number <= ir::kLargestCount ? std::optional(number) : std::nullopt;
}

std::optional<std::vector<int64_t>> Guards::check(const Sample* sample) const {
  std::vector<int64_t> sizes;
  if (sample == nullptr) return is_empty() || !is_from_sample ? std::optional(sizes) : std::nullopt;
  if (!std::ranges::all_of(ties, [&](const Tie& tie) { return tie.holds(sample->sizes); })) return std::nullopt;
  sizes.reserve(symbols.size());
  for (const size_t symbol : symbols) sizes.push_back(sample->sizes[symbol]);
  for (const Pin& pin : pins) {
    const std::optional<Tensor> given = sample->contents(pin.value);
    if (!given || given->shape != pin.example.shape) return std::nullopt;
    for (int64_t i = 0; i < given->count(); ++i) {
      const std::optional<int64_t> size = pin.is_free[i] ? size_at(*given, i, pin.least) : std::nullopt;
      if (size) sizes.push_back(*size);
      if (pin.is_free[i] ? !size : !have_equal_element(*given, pin.example, i)) return std::nullopt;
    }
  }
  const auto is_met = [&](const auto& equality) { return evaluate(equality.first, sizes) == equality.second; };
  return std::ranges::all_of(equalities, is_met) ? std::optional(std::move(sizes)) : std::nullopt;
}

}  // namespace lw::onnx
