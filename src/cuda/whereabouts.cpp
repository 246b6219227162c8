#include "cuda/whereabouts.h"

#include <array>

#include "cuda/driver.h"

namespace lw::cuda {

int count_gpus() {
  int count = 0;
  check(driver().cuDeviceGetCount(&count), "count the GPUs");
  return count;
}

std::optional<int> gpu_holding(const void* address) {
  unsigned type = 0;
  int ordinal = 0;
  std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  std::array<void*, 2> values{&type, &ordinal};
  check(driver().cuPointerGetAttributes(attributes.size(), attributes.data(), values.data(),
                                        reinterpret_cast<CUdeviceptr>(address)),
        "find which GPU holds a tensor");
  return type == CU_MEMORYTYPE_DEVICE ? std::optional(ordinal) : std::nullopt;
}

}  // namespace lw::cuda
