#include "server/config/samples.h"

#include <algorithm>

namespace lw::server {

laneway::Tensor lend(const WireTensor& input) {
  if (input.dtype != DType::String) {
    return laneway::Tensor::wrap(input.data.view.data(), static_cast<laneway::DType>(input.dtype), input.shape);
  }
  const std::vector<std::string_view> strings = split_strings(input);
  return laneway::Tensor::of_strings({strings.begin(), strings.end()}, input.shape);
}

laneway::Tensor tensor_of(const Sample& sample, std::optional<int64_t> rows) {
  WireTensor wire{sample.name, sample.dtype, sample.dims};
  if (rows) wire.shape.insert(wire.shape.begin(), *rows);
  std::string unit = sample.data.value_or("");
  if (!sample.data && sample.dtype == DType::String) {
    append_string(unit, "");
  } else if (!sample.data) {
    visit_storage(sample.dtype, [&](auto number) {
      number = static_cast<decltype(number)>(
          static_cast<std::conditional_t<std::is_class_v<decltype(number)>, float, double>>(sample.number));
      unit.assign(reinterpret_cast<const char*>(&number), sizeof(number));
    });
  }
  const size_t count = sample.data ? rows.value_or(1) : count_elements(wire);
  std::string data;
  data.reserve(count * unit.size());
  for (size_t i = 0; i < count; ++i) data += unit;
  wire.data = Bytes::own(std::move(data));
  settle(wire);
  if (wire.dtype == DType::String) return lend(wire);
  laneway::Tensor tensor = laneway::Tensor::allocate(static_cast<laneway::DType>(wire.dtype), wire.shape);
  std::ranges::copy(wire.data.view, static_cast<char*>(tensor.data()));
  return tensor;
}

}  // namespace lw::server
