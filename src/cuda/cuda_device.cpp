#include "cuda/cuda_device.h"

#include "cuda/callers_graph.h"
#include "cuda/executable.h"
#include "cuda/run_lane.h"

namespace lw::cuda {
namespace {

// The driver has 8 hardware queues by default, and streams that share one wait for each other.
constexpr int kLanes = 8;

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(Gpu& gpu) : gpu_(gpu), stream_lanes_(std::make_shared<StreamLanes>(gpu)) {
    // Streams that are created one after another get different hardware queues.
    const Gpu::Scope scope(gpu_);
    for (int lane = 0; lane < kLanes; ++lane) spare_streams_.push_back(create_stream(gpu_));
  }
  ~CudaDevice() override { free_what_graphs_released(); }

  std::string name() const override { return text("cuda:{}", gpu_.ordinal); }

  int default_lanes() const override { return kLanes; }

  std::unique_ptr<Lane> create_lane() override {
    const Gpu::Scope scope(gpu_);
    const std::lock_guard lock(mutex_);
    if (spare_streams_.empty()) spare_streams_.push_back(create_stream(gpu_));
    Stream stream = std::move(spare_streams_.back());
    spare_streams_.pop_back();
    return std::make_unique<RunLane>(gpu_, std::move(stream));
  }

  std::shared_ptr<const Executable> load(const onnx::Model& model, Precision precision) override {
    free_what_graphs_released();
    plan::Plan plan = plan::make_plan(model, precision);
    const Gpu::Scope scope(gpu_);
    return make_executable(
        std::make_shared<const Program>(gpu_, chosen_target(gpu_), std::move(plan), memory_checking_requested()),
        stream_lanes_);
  }

  Tensor allocate(Memory memory, DType dtype, const Shape& shape) override {
    if (memory == Memory::Host) return Tensor::allocate(dtype, shape);
    const Gpu::Scope scope(gpu_);
    Tensor tensor{dtype, shape};
    const std::shared_ptr<std::byte> owner = memory == Memory::Device
                                                 ? std::shared_ptr<std::byte>(allocate_device(gpu_, tensor.bytes()))
                                                 : allocate_pinned(gpu_, tensor.bytes());
    tensor.data = owner.get();
    tensor.owner = owner;
    return tensor;
  }

 private:
  Gpu& gpu_;
  std::shared_ptr<StreamLanes> stream_lanes_;
  std::mutex mutex_;  // guards spare_streams_
  std::vector<Stream> spare_streams_;
};

}  // namespace

std::shared_ptr<Device> open_device(int ordinal) { return std::make_shared<CudaDevice>(Gpu::get(ordinal)); }

}  // namespace lw::cuda
