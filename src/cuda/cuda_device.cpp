#include "cuda/cuda_device.h"

#include "cuda/driver.h"

namespace lw::cuda {

std::shared_ptr<Device> open_device(int /*ordinal*/) {
  driver();
  fail(ErrorKind::DeviceUnavailable, "this build cannot run on a GPU yet");
}

}  // namespace lw::cuda
