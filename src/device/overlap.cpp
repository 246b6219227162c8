#include "device/overlap.h"

#include <algorithm>
#include <cstring>

#include "base/values.h"

namespace lw {
namespace {

// NOLINTNEXTLINE(misc-no-recursion)
Tensor private_copy(const Tensor& input, const Request& request, Device& device) {
  if (!is_overwritten(input, request)) return input;
  if (is_container(input.dtype)) {
    std::vector<Tensor> items;
    for (const Tensor& item : items_of(input)) items.push_back(private_copy(item, request, device));
    return make_container(input.dtype, std::move(items));
  }
  if (input.memory != Memory::Device) {
    Tensor copy = Tensor::allocate(input.dtype, input.shape);
    std::memcpy(copy.data, input.data, input.bytes());
    return copy;
  }
  // Under a budget, what waiting requests held on the device could leave no room for the arena that they wait for.
  const Memory memory = device.budget()->figures().limit == 0 ? Memory::Device : Memory::Host;
  Tensor copy = device.allocate(memory, input.dtype, input.shape);
  device.copy(copy.data, input.data, input.bytes());
  return copy;
}

}  // namespace

bool overlap(const Tensor& first, const Tensor& second) {
  const auto first_begin = reinterpret_cast<uintptr_t>(first.data);
  const auto second_begin = reinterpret_cast<uintptr_t>(second.data);
  return std::max(first_begin, second_begin) < std::min(first_begin + first.bytes(), second_begin + second.bytes());
}

bool is_overwritten(const Tensor& input, const Request& request) {  // NOLINT(misc-no-recursion)
  for (const Tensor& item : items_of(input)) {
    if (is_overwritten(item, request)) return true;
  }
  const auto lies_over = [&](const std::optional<Tensor>& output) { return output && overlap(input, *output); };
  return is_flat(input.dtype) && std::ranges::any_of(request.outputs, lies_over);
}

Request with_inputs_apart(Request request, Device& device) {
  for (Tensor& input : request.inputs) {
    if (is_overwritten(input, request)) input = private_copy(input, request, device);
  }
  return request;
}

}  // namespace lw
