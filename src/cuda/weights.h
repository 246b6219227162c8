#pragma once

#include <map>

#include "cuda/device_memory.h"

namespace lw::cuda {

// A model's one copy of its weights on the device.
class Weights {
 public:
  // With `check_memory`, each has an allocation of its own.
  Weights(const Gpu& gpu, const codegen::Target& target, const plan::Plan& plan, Budget& budget,
          const std::string& model_name, bool check_memory);

  // By buffer; null for the others.
  const std::vector<void*>& addresses() const { return addresses_; }

  // A library's bias, in the type of its product.
  const void* in_type(plan::BufferId bias, DType type) const { return biases_.at({bias, type}); }

 private:
  std::shared_ptr<std::byte> memory_;
  std::vector<DeviceMemory> separate_;
  std::vector<void*> addresses_;
  std::map<std::pair<plan::BufferId, DType>, void*> biases_;
};

}  // namespace lw::cuda
