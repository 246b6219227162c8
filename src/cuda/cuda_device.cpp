#include "cuda/cuda_device.h"

#include "cuda/callers_graph.h"
#include "cuda/cuda_stream.h"
#include "cuda/executable.h"
#include "cuda/run_lane.h"
#include "cuda/stream_mark.h"
#include "cuda/weight_memory.h"
#include "device/tensor_pool.h"

namespace lw::cuda {
namespace {

// The driver has 8 hardware queues by default, and streams that share one wait for each other.
constexpr int kLanes = 8;

// What callers' graphs have let go of stays charged until it is freed.
class ReleasedGraphs final : public Reclaimer {
 public:
  bool reclaim(const Attempt& attempt) override {
    free_what_graphs_released();
    return attempt();
  }
};

class CudaDevice final : public Device {
 public:
  CudaDevice(Gpu& gpu, const std::shared_ptr<SharedResources>& shared)
      : Device(shared->budget, make_weight_memory(gpu, shared->pinned)), gpu_(gpu), shared_(shared) {
    budget()->add_reclaimer(released_graphs_);
    streams_ = std::make_shared<StreamPool>(gpu_, shared_->pinned);
    budget()->add_reclaimer(streams_);
    tensors_ = TensorPool::create(budget(), [&gpu](size_t bytes) { return try_allocate(gpu, bytes); });
    // Streams that are created one after another get different hardware queues.
    const DriverMemory::Watch watch(*shared_->driver_memory);
    for (int lane = 0; lane < kLanes; ++lane) spare_streams_.push_back(create_stream(gpu_));
  }

  ~CudaDevice() override { free_what_graphs_released(); }

  std::string name() const override { return text("cuda:{}", gpu_.ordinal); }
  Traits traits() const override {
    return {.default_lanes = kLanes,
            .prefers_batches = true,
            .pads_batches = true,
            .keeps_budget = true,
            .runs_plans = true};
  }

  std::unique_ptr<Lane> create_lane() override {
    const Gpu::Scope scope(gpu_);
    const std::lock_guard lock(mutex_);
    if (spare_streams_.empty()) spare_streams_.push_back(create_stream(gpu_));
    const std::vector<std::shared_ptr<Arena>>& first = shared_->first_arenas;
    auto arena = lanes_ < first.size() ? first[lanes_] : std::make_shared<Arena>(gpu_, budget());
    auto lane = std::make_unique<RunLane>(gpu_, std::move(spare_streams_.back()), std::move(arena), shared_->pinned);
    spare_streams_.pop_back();
    ++lanes_;
    return lane;
  }

  std::shared_ptr<const PlannedExecutable> load_plan(plan::Plan&& plan, std::shared_ptr<const Weights>&& weights,
                                                     const std::string& name) override {
    free_what_graphs_released();
    const Gpu::Scope scope(gpu_);
    const DriverMemory::Watch watch(*shared_->driver_memory);
    auto program = std::make_shared<const Program>(gpu_, chosen_target(gpu_), std::move(plan), std::move(weights), name,
                                                   memory_checking_requested());
    shared_->pinned->prime();
    return make_executable(std::move(program), shared_);
  }

  Tensor allocate(Memory memory, DType dtype, const Shape& shape) override {
    if (memory == Memory::Host) return Tensor::allocate(dtype, shape);
    Tensor tensor{.dtype = dtype, .shape = shape, .memory = memory};
    std::shared_ptr<std::byte> owner;
    if (memory == Memory::Pinned) {
      owner = shared_->pinned->take(tensor.bytes());
    } else {
      free_what_graphs_released();
      const Gpu::Scope scope(gpu_);
      owner = tensors_->take(tensor.bytes(), [&] { return "a device tensor of " + format_type(tensor); });
    }
    tensor.data = owner.get();
    tensor.owner = owner;
    return tensor;
  }

  Memory locate(const Tensor& tensor, std::string_view role, std::string_view name) const override {
    return cuda::locate(gpu_, tensor, role, name);
  }

  std::unique_ptr<DeviceStream> open_stream(std::optional<void*> callers) override {
    return streams_->open(*this, callers);
  }

  void trim() override {
    free_what_graphs_released();
    streams_->trim();
    tensors_->trim();
    shared_->stream_lanes->trim();
    shared_->pinned->trim();
    free_spare_events(gpu_.ordinal);
  }

  void free_idle_tensors() override { tensors_->trim(); }

  void synchronise() override { gpu_.synchronise(); }

  void add_stats(laneway_stats& stats) const override {
    stats.reserve_used_bytes = shared_->driver_memory->used_bytes();
    stats.graphs = shared_->driver_memory->graphs();
    stats.pinned_budget = shared_->pinned->limit();
    stats.pinned_bytes = shared_->pinned->bytes();
    stats.variants_compiled = shared_->variants_compiled;
    stats.shapes_tuned = shared_->shapes_tuned;
  }

 private:
  Gpu& gpu_;
  std::shared_ptr<SharedResources> shared_;
  std::shared_ptr<TensorPool> tensors_;
  std::shared_ptr<StreamPool> streams_;
  std::shared_ptr<Reclaimer> released_graphs_ = std::make_shared<ReleasedGraphs>();
  std::mutex mutex_;  // guards what follows
  std::vector<Stream> spare_streams_;
  size_t lanes_ = 0;
};

}  // namespace

std::shared_ptr<Device> open_device(int ordinal, const DeviceOptions& options) {
  Gpu& gpu = Gpu::get(ordinal);
  const Gpu::Scope scope(gpu);
  const auto budget = std::make_shared<Budget>(options.memory_budget, [&gpu] { return gpu.free_bytes(); });
  return std::make_shared<CudaDevice>(gpu, std::make_shared<SharedResources>(gpu, budget, options));
}

}  // namespace lw::cuda
