#include "server/protocol/classification.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

namespace lw::server {
namespace {

template <typename Stored>
void append_classes(std::string& data, std::string_view row, size_t count, std::span<const std::string> labels) {
  const auto score_at = [&](size_t index) {
    Stored stored{};
    std::memcpy(static_cast<void*>(&stored), &row[index * sizeof(Stored)], sizeof(Stored));
    return static_cast<std::conditional_t<std::is_class_v<Stored>, float, Stored>>(stored);
  };
  // A NaN comes first, where it shows. Of equal scores, the lower index does.
  const auto comes_before = [&](size_t one, size_t other) {
    const auto first = score_at(one);
    const auto second = score_at(other);
    if (std::isnan(first) != std::isnan(second)) return std::isnan(first);
    return first > second || (!(first < second) && one < other);
  };
  std::vector<size_t> order(row.size() / sizeof(Stored));
  std::iota(order.begin(), order.end(), size_t{0});
  std::ranges::partial_sort(order, order.begin() + static_cast<ptrdiff_t>(count), comes_before);
  for (const size_t index : std::span(order).first(count)) {
    const bool has_label = index < labels.size() && !labels[index].empty();
    append_string(data, text("{}:{}{}", std::to_string(score_at(index)), index, has_label ? ":" + labels[index] : ""));
  }
}

}  // namespace

WireTensor classify(const WireTensor& scores, bool has_rows, uint64_t count, std::span<const std::string> labels) {
  if (scores.dtype == DType::String || scores.dtype == DType::Bool) {
    refuse(Status::Invalid, "output {} is {}, and classification needs numbers", quote(scores.name),
           datatype_of(scores.dtype)->name);
  }
  has_rows = has_rows && !scores.shape.empty();
  const int64_t rows = has_rows ? scores.shape[0] : 1;
  const auto classes = static_cast<size_t>(element_count(Shape(scores.shape.begin() + has_rows, scores.shape.end())));
  const size_t row_bytes = classes * size_of(scores.dtype);
  count = std::min(count, classes);
  std::string data;
  for (size_t offset = 0; offset < scores.data.view.size(); offset += row_bytes) {
    visit_storage(scores.dtype, [&](auto number) {
      append_classes<decltype(number)>(data, scores.data.view.substr(offset, row_bytes), count, labels);
    });
  }
  const auto columns = static_cast<int64_t>(count);
  return {scores.name, DType::String, has_rows ? Shape{rows, columns} : Shape{columns}, Bytes::own(std::move(data)),
          scores.is_binary};
}

}  // namespace lw::server
