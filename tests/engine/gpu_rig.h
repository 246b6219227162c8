// What a test needs to run a program on the GPU without a runtime.
#pragma once

#include "cuda/commons.h"
#include "cuda/run_lane.h"
#include "engine/cases.h"

namespace lw::test {

class GpuRig {
 public:
  GpuRig() {
    const cuda::Gpu::Scope scope(gpu());
    commons_ = std::make_unique<cuda::Commons>(gpu(), std::make_shared<Budget>(), cuda::DeviceOptions());
    commons_->pinned->prime();
  }

  static cuda::Gpu& gpu() { return cuda::Gpu::get(0); }
  cuda::Commons& commons() const { return *commons_; }

  std::unique_ptr<cuda::Program> load(plan::Plan plan) const {
    const cuda::Gpu::Scope scope(gpu());
    return std::make_unique<cuda::Program>(gpu(), chosen_target(gpu()), std::move(plan), *commons_->budget, "the model",
                                           memory_checking_requested());
  }

  std::unique_ptr<cuda::RunLane> new_lane() const {
    const cuda::Gpu::Scope scope(gpu());
    return std::make_unique<cuda::RunLane>(gpu(), create_stream(gpu()),
                                           std::make_shared<cuda::Arena>(gpu(), commons_->budget), commons_->pinned);
  }

  // Needs a Gpu::Scope.
  static std::vector<Tensor> run(const plan::Plan& plan, cuda::RunLane& lane, const cuda::Schedule& schedule,
                                 const cuda::Placement& placement, const std::vector<Tensor>& inputs) {
    ensure(lane.try_grow(schedule.arena_bytes()), "the GPU has room");
    // What an earlier run left behind must not pass for this one's result.
    const cuda::Stream stream = create_stream(gpu());
    cuda::fill_async(lane.arena()->base(), 0xFF, schedule.arena_bytes(), stream.get());
    cuda::synchronise(stream.get());

    Request request{.inputs = inputs};
    request.outputs.reserve(plan.outputs.size());
    for (size_t i = 0; i < plan.outputs.size(); ++i)
      request.outputs.emplace_back(Tensor::allocate(plan.outputs[i].dtype, schedule.binding().output_shapes[i]));
    lane.run(plan, schedule, placement, {std::array{&request}});
    return outputs_of(request);
  }

 private:
  std::unique_ptr<cuda::Commons> commons_;
};

}  // namespace lw::test
