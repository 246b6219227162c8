#include "cli/bench/expert_caller.h"

#include <cstring>
#include <utility>

namespace lw::cli {
namespace {

// ORT runs a session a few times to settle its memory before it captures.
constexpr int kRunsToCapture = 4;

// A tensor at a fixed address on the GPU, and the pinned memory that copies go through.
struct Buffer {
  Tensor device;
  void* pinned = nullptr;
  size_t bytes = 0;
};

class ExpertCaller final : public Caller {
 public:
  ExpertCaller(const ort::Library& library, const ort::Session& session, const Gpu& gpu, CUstream stream,
               std::span<const Tensors> examples, const Tensors& outputs_like)
      : library_(library),
        api_(library.api()),
        driver_(cuda::driver()),
        session_(session),
        stream_(stream),
        examples_(examples),
        gpu_memory_(library.memory_info("Cuda", gpu.ordinal())),
        binding_(library.create(api_.CreateIoBinding, api_.ReleaseIoBinding, session.get())),
        run_options_(library.create(api_.CreateRunOptions, api_.ReleaseRunOptions)),
        inputs_(bind(gpu, api_.BindInput, session.signature().inputs, examples[0])),
        outputs_(bind(gpu, api_.BindOutput, session.signature().outputs, outputs_like)) {
    library.check(api_.AddRunConfigEntry(run_options_.get(), "disable_synchronize_execution_providers", "1"));
  }

  void call(size_t example) override {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      std::memcpy(inputs_[i].pinned, examples_[example][i].data, inputs_[i].bytes);
      copy(inputs_[i].device.data, inputs_[i].pinned, inputs_[i].bytes);
    }
    library_.check(api_.RunWithBinding(session_.get(), run_options_.get(), binding_.get()));
    for (const Buffer& output : outputs_) copy(output.pinned, output.device.data, output.bytes);
    // The host memory is used again by the next call unless take_outputs() has had it.
    for (size_t i = results_.size(); i < outputs_.size(); ++i) {
      results_.push_back(Tensor::allocate(outputs_[i].device.dtype, outputs_[i].device.shape));
    }
    cuda::check(driver_.cuStreamSynchronize(stream_), "wait for ONNX Runtime's stream");
    for (size_t i = 0; i < outputs_.size(); ++i) std::memcpy(results_[i].data, outputs_[i].pinned, outputs_[i].bytes);
  }

  Tensors take_outputs() override { return std::exchange(results_, {}); }

 private:
  std::vector<Buffer> bind(const Gpu& gpu, decltype(ort::Api::BindInput) bind_one,
                           const std::vector<TensorInfo>& declared, const Tensors& like) const {
    std::vector<Buffer> buffers;
    for (size_t i = 0; i < declared.size(); ++i) {
      const size_t bytes = like[i].bytes();
      const Tensor device{like[i].dtype, like[i].shape, gpu.allocate(bytes), nullptr};
      library_.check(
          bind_one(binding_.get(), declared[i].name.c_str(), library_.wrap(device, gpu_memory_.get()).get()));
      buffers.push_back({device, gpu.allocate_pinned(bytes), bytes});
    }
    return buffers;
  }

  void copy(void* to, const void* from, size_t bytes) const {
    if (bytes == 0) return;
    cuda::check(
        driver_.cuMemcpyAsync(reinterpret_cast<CUdeviceptr>(to), reinterpret_cast<CUdeviceptr>(from), bytes, stream_),
        "copy a tensor for ONNX Runtime");
  }

  const ort::Library& library_;
  const ort::Api& api_;
  const cuda::Driver& driver_;
  const ort::Session& session_;
  CUstream stream_;
  std::span<const Tensors> examples_;
  ort::Owned<OrtMemoryInfo> gpu_memory_;
  ort::Owned<OrtIoBinding> binding_;
  ort::Owned<OrtRunOptions> run_options_;
  std::vector<Buffer> inputs_;
  std::vector<Buffer> outputs_;
  Tensors results_;
};

}  // namespace

std::unique_ptr<Caller> make_expert_caller(const ort::Library& library, const ort::Session& session, const Gpu& gpu,
                                           CUstream stream, std::span<const Tensors> examples,
                                           const Tensors& outputs_like) {
  gpu.make_current();
  auto caller = std::make_unique<ExpertCaller>(library, session, gpu, stream, examples, outputs_like);
  for (int i = 0; i < kRunsToCapture; ++i) caller->call(0);
  return caller;
}

}  // namespace lw::cli
