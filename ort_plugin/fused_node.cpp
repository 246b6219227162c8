#include "ort_plugin/fused_node.h"

#include <algorithm>
#include <cstring>

namespace lw::plugin {
namespace {

// The outputs of one run. Where their shapes are known beforehand, the engine writes straight into ONNX Runtime's.
class Outputs {
 public:
  Outputs(Ort::KernelContext context, size_t count) : context_(context), results_(count), places_(count) {}
  Outputs(const Outputs&) = delete;
  Outputs& operator=(const Outputs&) = delete;
  ~Outputs() { std::ranges::for_each(results_, laneway_tensor_release); }

  laneway_tensor** results() { return results_.data(); }

  // A failure, as for a bound output of another shape, comes again in deliver(), which can throw it.
  static void* place(void* self, size_t index, const int64_t* shape, size_t rank) noexcept {
    auto& outputs = *static_cast<Outputs*>(self);
    const Ort::Status ignored(guarded([&] { outputs.places_[index] = outputs.memory_for(index, shape, rank); }));
    return outputs.places_[index];
  }

  void deliver(const DeviceMemory* memory) {
    for (size_t i = 0; i < results_.size(); ++i) {
      if (places_[i] != nullptr) continue;
      const laneway_tensor* result = results_[i];
      void* const to = memory_for(i, laneway_tensor_shape(result), laneway_tensor_rank(result));
      const size_t bytes = laneway_tensor_bytes(result);
      if (memory != nullptr) {
        memory->copy(to, laneway_tensor_data(result), bytes, nullptr);
      } else if (bytes > 0) {
        std::memcpy(to, laneway_tensor_data(result), bytes);
      }
    }
  }

 private:
  void* memory_for(size_t index, const int64_t* shape, size_t rank) {
    Ort::UnownedValue value = context_.GetOutput(index, shape, rank);
    if (value == nullptr) fail(ErrorKind::InvalidInput, "ONNX Runtime has no memory for output {}", index);
    return value.GetTensorMutableRawData();
  }

  Ort::KernelContext context_;
  std::vector<laneway_tensor*> results_;
  std::vector<void*> places_;
};

}  // namespace

FusedNode::FusedNode(OwnedModel model, const Ort::ConstNode& node, const DeviceMemory* memory)
    : OrtNodeComputeInfo{kOrtVersion}, model_(std::move(model)), memory_(memory) {
  const Values given = node.GetInputs();
  for (size_t i = 0; i < laneway_model_input_count(model_.get()); ++i) {
    const laneway_tensor_info* info = laneway_model_input(model_.get(), i);
    const auto found = std::ranges::find(given, std::string(info->name), &Ort::ConstValueInfo::GetName);
    ensure(found != given.end(), "a fused node gets all that its nodes read");
    inputs_.push_back({static_cast<size_t>(found - given.begin()), info});
  }
  CreateState = [](OrtNodeComputeInfo* self, OrtNodeComputeContext*, void** state) -> OrtStatus* {
    *state = self;
    return nullptr;
  };
  ReleaseState = [](OrtNodeComputeInfo*, void*) {};
  Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* context) {
    return guarded([&] { static_cast<const FusedNode*>(self)->compute(Ort::KernelContext(context)); });
  };
}

void FusedNode::compute(Ort::KernelContext context) const {
  std::vector<OwnedTensor> tensors;
  std::vector<laneway_named_tensor> named;
  tensors.reserve(inputs_.size());
  named.reserve(inputs_.size());
  for (const auto& [position, info] : inputs_) {
    const Ort::ConstValue value = context.GetInput(position);
    if (value == nullptr || !value.HasValue()) fail(ErrorKind::InvalidInput, "input {} is missing", quote(info->name));
    const void* const data = value.GetTensorRawData();
    tensors.push_back(borrow(data, info->dtype, value.GetTensorTypeAndShapeInfo().GetShape()));
    if (memory_ != nullptr) memory_->check_allocated(data, laneway_tensor_bytes(tensors.back().get()));
    named.push_back({info->name, tensors.back().get()});
  }
  // Waiting here, rather than putting the kernels on that stream, lets runs on different streams share a batch.
  if (memory_ != nullptr) memory_->wait_for(context.GetGPUComputeStream());

  Outputs outputs(context, laneway_model_output_count(model_.get()));
  const laneway_request request{.struct_size = sizeof(request),
                                .inputs = named.data(),
                                .input_count = named.size(),
                                .output_memory = memory_ != nullptr ? LANEWAY_MEMORY_DEVICE : LANEWAY_MEMORY_HOST,
                                .place_output = Outputs::place,
                                .place_context = &outputs};
  check(laneway_model_run(model_.get(), &request, outputs.results()));
  outputs.deliver(memory_);
}

}  // namespace lw::plugin
