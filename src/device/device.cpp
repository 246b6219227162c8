#include "device/device.h"

#include "base/os.h"
#include "device/plan_loader.h"
#include "device/stream.h"
#include "device/weight_store.h"
#include "onnx/lower.h"
#include "plan/plan.h"

namespace lw {

Device::Device(std::shared_ptr<Budget> budget) : Device(std::move(budget), std::make_unique<WeightMemory>()) {}

Device::Device(std::shared_ptr<Budget> budget, std::unique_ptr<WeightMemory> memory)
    : budget_(std::move(budget)), weights_(std::make_shared<WeightStore>(budget_, std::move(memory))) {}

std::shared_ptr<const Executable> Device::load(const onnx::Model& model, Precision precision) {
  return PlanLoader().load(*this, plan::make_plan(onnx::lower(model), model.signature, precision), model.name);
}

std::shared_ptr<const Executable> Device::load_plan(plan::Plan&& /*plan*/, const std::string& name) {
  fail(ErrorKind::Unsupported, "{} cannot run a segment of {}", this->name(), name);
}

std::unique_ptr<DeviceStream> Device::open_stream(std::optional<void*> /*callers*/) {
  return std::make_unique<DeviceStream>(*this);
}

void Device::copy(void* to, const void* from, size_t bytes) {
  if (bytes > 0) std::memcpy(to, from, bytes);
}

void Device::with_scratch(void* /*stream*/, size_t bytes, const std::function<std::string()>& what,
                          const std::function<void(std::byte*)>& enqueue) {
  const Charge charge = budget_->charge(Use::Tensors, in_whole_pages(bytes), what);
  const Tensor scratch = Tensor::allocate(DType::UInt8, {static_cast<int64_t>(bytes)});
  enqueue(static_cast<std::byte*>(scratch.data));
}

void check_output(const Tensor& output, const std::string& name, DType dtype, const Shape& shape) {
  if (output.dtype == dtype && output.shape == shape) return;
  fail(ErrorKind::InvalidInput, "output {}: expected {} {} for these inputs, got {}", quote(name), name_of(dtype),
       format_shape(shape), format_type(output));
}

const Tensor& prepare_output(std::optional<Tensor>& output, const std::string& name, DType dtype, const Shape& shape) {
  if (!output) return output.emplace(Tensor::allocate(dtype, shape));
  check_output(*output, name, dtype, shape);
  return *output;
}

std::string describe_run(const std::string& model_name, const Request& request) {
  const auto show = [](const Tensor& input) { return format_shape(input.shape); };
  return text("running {} on {}", model_name, join(request.inputs, ", ", show));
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
