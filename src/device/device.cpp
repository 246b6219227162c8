#include "device/device.h"

#include "base/os.h"
#include "device/stream.h"
#include "device/weight_store.h"
#include "plan/plan.h"

namespace lw {

Device::Device(std::shared_ptr<Budget> budget) : Device(std::move(budget), std::make_unique<WeightMemory>()) {}

Device::Device(std::shared_ptr<Budget> budget, std::unique_ptr<WeightMemory> memory)
    : budget_(std::move(budget)), weights_(std::make_shared<WeightStore>(budget_, std::move(memory))) {}

std::shared_ptr<const PlannedExecutable> Device::load_plan(plan::Plan&& /*plan*/,
                                                           std::shared_ptr<const Weights>&& /*weights*/,
                                                           const std::string& name) {
  fail(ErrorKind::Unsupported, "{} cannot run a plan of {}", this->name(), name);
}

std::unique_ptr<DeviceStream> Device::open_stream(std::optional<void*> /*callers*/) {
  return std::make_unique<DeviceStream>(*this);
}

void check_output(const Tensor& output, const std::string& name, DType dtype, const Shape& shape) {
  if (output.dtype == dtype && output.shape == shape) return;
  fail(ErrorKind::InvalidInput, "output {}: expected {} {} for these inputs, got {}", quote(name), name_of(dtype),
       format_shape(shape), format_type(output));
}

std::string describe_run(const std::string& model_name, const Request& request) {
  const auto show = [](const Tensor& input) { return format_shape(input.shape); };
  return text("running {} on {}", model_name, join(request.inputs, ", ", show));
}

bool overlap(const Tensor& first, const Tensor& second) {
  const auto first_begin = reinterpret_cast<uintptr_t>(first.data);
  const auto second_begin = reinterpret_cast<uintptr_t>(second.data);
  return std::max(first_begin, second_begin) < std::min(first_begin + first.bytes(), second_begin + second.bytes());
}

Tensor rows_of(const Tensor& tensor, int64_t first, int64_t count) {
  Tensor rows = tensor;
  rows.shape.at(0) = first;
  if (tensor.data != nullptr) rows.data = static_cast<std::byte*>(tensor.data) + rows.bytes();
  rows.shape[0] = count;
  return rows;
}

bool memory_checking_requested() { return environment("LANEWAY_CHECK_MEMORY").value_or("0") != "0"; }

}  // namespace lw
