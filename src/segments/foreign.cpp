#include "segments/foreign.h"

#include "base/values.h"
#include "onnx/region_model.h"
#include "ort/values.h"

namespace lw::segments {
namespace {

Tensor all_on_host(const Tensor& tensor, Device& device, const std::string& name) {  // NOLINT(misc-no-recursion)
  if (is_flat(tensor.dtype)) {
    Value value{.tensor = tensor, .is_on_device = tensor.memory == Memory::Device};
    return on_host(value, device);
  }
  if (items_of(tensor).empty()) return tensor;
  std::vector<Tensor> items;
  for (const Tensor& item : items_of(tensor)) items.push_back(all_on_host(item, device, name));
  return make_container(tensor.dtype, std::move(items));
}

}  // namespace

Value foreign_input(const Context& context, const TensorInfo& declared, const Tensor* given) {
  Value value{{.foreign = onnx::encode_type(declared)}};
  if (given == nullptr) return value;
  // It keeps the memory that ORT borrows.
  value.tensor = all_on_host(*given, *context.engine.device, declared.name);
  value.foreign = ort::to_ort(context.library(), value.tensor, declared);
  return value;
}

void take_from_ort(const Context& context, Value& value) {
  if (!value.foreign) return;
  value = {.tensor = ort::copy_from_ort(context.library(), value.foreign.get()), .is_ours = true};
}

}  // namespace lw::segments
