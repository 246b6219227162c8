#pragma once

#include "cuda/device_memory.h"
#include "cuda/step.h"
#include "device/weight_store.h"

namespace lw::cuda {

// A plan with its weights on the device and its first tier of kernels loaded. It never changes.
class Program {
 public:
  Program(Gpu& gpu, const codegen::Target& target, plan::Plan plan, std::shared_ptr<const Weights> weights,
          std::string name, bool check_memory);
  // Another plan over the same weights.
  Program(const Program& original, plan::Plan plan);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  Gpu& gpu() const { return gpu_; }
  const codegen::Target& target() const { return target_; }
  const std::string& name() const { return name_; }
  const plan::Plan& plan() const { return plan_; }
  const Weights& weights() const { return *weights_; }
  bool checks_memory() const { return checks_memory_; }
  const std::vector<std::unique_ptr<Step>>& steps() const { return steps_; }

  std::vector<Launcher> first_choices(const Sizes& sizes) const;

 private:
  void make_steps();
  void load_first_tier() const;

  Gpu& gpu_;
  codegen::Target target_;
  std::string name_;
  plan::Plan plan_;
  bool checks_memory_;
  std::shared_ptr<const Weights> weights_;
  std::vector<std::unique_ptr<Step>> steps_;
};

}  // namespace lw::cuda
