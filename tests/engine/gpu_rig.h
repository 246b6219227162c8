// What a test needs to run a program on the GPU without a runtime.
#pragma once

#include "cuda/run_lane.h"
#include "cuda/shared_resources.h"
#include "cuda/weight_memory.h"
#include "engine/cases.h"

namespace lw::test {

class GpuRig {
 public:
  GpuRig() {
    const cuda::Gpu::Scope scope(gpu());
    shared_ = std::make_unique<cuda::SharedResources>(gpu(), std::make_shared<Budget>(), cuda::DeviceOptions());
    weights_ = std::make_shared<WeightStore>(shared_->budget, cuda::make_weight_memory(gpu(), shared_->pinned));
    shared_->pinned->prime();
  }

  static cuda::Gpu& gpu() { return cuda::Gpu::get(0); }
  cuda::SharedResources& shared() const { return *shared_; }

  std::unique_ptr<cuda::Program> load(plan::Plan plan) const {
    const cuda::Gpu::Scope scope(gpu());
    std::shared_ptr<const Weights> weights = weights_->load(plan, "the model");
    return std::make_unique<cuda::Program>(gpu(), chosen_target(gpu()), std::move(plan), std::move(weights),
                                           "the model", memory_checking_requested());
  }

  std::unique_ptr<cuda::RunLane> new_lane() const {
    const cuda::Gpu::Scope scope(gpu());
    return std::make_unique<cuda::RunLane>(gpu(), create_stream(gpu()),
                                           std::make_shared<cuda::Arena>(gpu(), shared_->budget), shared_->pinned);
  }

  // Needs a Gpu::Scope.
  static std::vector<Tensor> run(const plan::Plan& plan, cuda::RunLane& lane, const cuda::Schedule& schedule,
                                 cuda::Placement& placement, const std::vector<Tensor>& inputs) {
    ensure(lane.try_grow(schedule.arena_bytes()), "the GPU has room");
    // What an earlier run left behind must not pass for this one's result.
    const cuda::Stream stream = create_stream(gpu());
    cuda::fill_async(lane.arena()->base(), 0xFF, schedule.arena_bytes(), stream.get());
    cuda::synchronise(stream.get());

    Request request{.inputs = inputs};
    request.outputs.reserve(plan.outputs.size());
    for (size_t i = 0; i < plan.outputs.size(); ++i)
      request.outputs.emplace_back(Tensor::allocate(plan.outputs[i].dtype, schedule.binding().output_shapes[i]));
    lane.run(schedule, placement, {std::array{&request}});
    return outputs_of(request);
  }

 private:
  std::unique_ptr<cuda::SharedResources> shared_;
  std::shared_ptr<WeightStore> weights_;
};

}  // namespace lw::test
