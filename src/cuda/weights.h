#pragma once

#include <map>

#include "cuda/device_memory.h"

namespace lw::cuda {

// A model's one copy of its weights on the device.
class Weights {
 public:
  // With `check_memory`, each has an allocation of its own. `lender` holds those that the plan borrows.
  Weights(const Gpu& gpu, const codegen::Target& target, const plan::Plan& plan, Budget& budget,
          const std::string& model_name, bool check_memory, const Weights* lender);

  // By buffer; null for the others.
  const std::vector<void*>& addresses() const { return addresses_; }

  // A library's bias, in the type of its product's result. Null where it is not held so.
  const void* in_type(const plan::Plan& plan, plan::BufferId bias, DType type) const {
    if (plan.buffers[bias].dtype == type) return addresses_[bias];
    const auto converted = biases_.find({bias, type});
    return converted == biases_.end() ? nullptr : converted->second;
  }

 private:
  std::shared_ptr<std::byte> memory_;
  std::byte* packed_part_ = nullptr;  // of memory_
  std::vector<DeviceMemory> separate_;
  std::vector<void*> addresses_;
  std::map<std::pair<plan::BufferId, DType>, void*> biases_;
};

}  // namespace lw::cuda
