#include "base/values.h"

#include <algorithm>

namespace lw {
namespace {

void check_items(DType kind, const std::vector<Tensor>& items) {
  const auto show = [](const Tensor& item) { return format_type(item); };
  const auto is_vector = [](const Tensor& item) { return !is_container(item.dtype) && item.shape.size() == 1; };
  if (!is_container(kind)) fail(ErrorKind::InvalidArgument, "{} is not a kind of container", name_of(kind));
  if (kind == DType::Optional && !items.empty())
    fail(ErrorKind::InvalidArgument, "an optional has no items: give a value that is present as itself");
  if (kind == DType::Map &&
      (items.size() != 2 || !std::ranges::all_of(items, is_vector) || items[0].shape != items[1].shape)) {
    fail(ErrorKind::InvalidArgument, "a map's keys and values must be two vectors of one length, got {}",
         items.empty() ? "none" : join(items, ", ", show));
  }
}

}  // namespace

Tensor make_strings(Shape shape, std::span<const std::string_view> strings) {
  ensure(element_count(shape) == std::ssize(strings), "the strings fill the tensor");
  struct Storage {
    std::string letters;
    std::vector<laneway_string> elements;
  };
  const auto storage = std::make_shared<Storage>();
  for (const std::string_view string : strings) storage->letters.append(string).push_back('\0');
  storage->elements.reserve(strings.size());
  const char* next = storage->letters.data();
  for (const std::string_view string : strings) {
    storage->elements.push_back({next, string.size()});
    next += string.size() + 1;
  }
  return {DType::String, std::move(shape), storage->elements.data(), storage};
}

std::vector<std::string_view> strings_of(const Tensor& tensor) {
  ensure(tensor.dtype == DType::String, "the tensor holds strings");
  const std::span elements(static_cast<const laneway_string*>(tensor.data), tensor.count());
  std::vector<std::string_view> strings;
  strings.reserve(elements.size());
  for (const laneway_string& element : elements) strings.emplace_back(element.data, element.size);
  return strings;
}

Tensor make_container(DType kind, std::vector<Tensor> items) {
  check_items(kind, items);
  const auto storage = std::make_shared<std::vector<Tensor>>(std::move(items));
  return {kind, {std::ssize(*storage)}, storage->data(), storage};
}

std::span<const Tensor> items_of(const Tensor& tensor) {
  if (!is_container(tensor.dtype) || tensor.data == nullptr) return {};
  return {static_cast<const Tensor*>(tensor.data), static_cast<size_t>(tensor.shape[0])};
}

const TensorInfo* find_not_plain(const Signature& signature) {
  for (const std::vector<TensorInfo>* ports : {&signature.inputs, &signature.outputs}) {
    const auto found = std::ranges::find_if_not(*ports, is_plain, &TensorInfo::dtype);
    if (found != ports->end()) return &*found;
  }
  return nullptr;
}

}  // namespace lw
