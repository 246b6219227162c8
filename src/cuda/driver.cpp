#include "cuda/driver.h"

#include <array>

#include "base/error.h"

namespace lw::cuda {
namespace {

std::string describe(const Driver& api, CUresult result) {
  const char* name = "an unknown error";
  const char* meaning = "";
  if (api.cuGetErrorName(result, &name) != CUDA_SUCCESS) return text("CUDA error {}", static_cast<int>(result));
  api.cuGetErrorString(result, &meaning);
  return text("{} ({})", meaning, name);
}

SharedLibrary open_library() {
  try {
    return SharedLibrary::open(std::array<std::string, 1>{"libcuda.so.1"});
  } catch (const Error& error) {
    fail(ErrorKind::DeviceUnavailable, "no NVIDIA driver was found: {}", error.what());
  }
}

}  // namespace

Driver::Driver() {
  const SharedLibrary library = open_library();
  LW_DRIVER_FUNCTIONS(LW_BIND_FUNCTION)
  library.bind(event_elapsed_time, "cuEventElapsedTime");
  library.bind(stream_capture_info, "cuStreamGetCaptureInfo_v2");
  if (const CUresult result = cuInit(0); result != CUDA_SUCCESS) {
    fail(ErrorKind::DeviceUnavailable, "the NVIDIA driver did not start: {}", describe(*this, result));
  }
}

const Driver& driver() {
  static const Driver api;
  return api;
}

void check(CUresult result, const char* action) {
  if (result == CUDA_SUCCESS) return;
  fail(result == CUDA_ERROR_OUT_OF_MEMORY ? ErrorKind::OutOfMemory : ErrorKind::Device, "cannot {}: {}", action,
       describe(driver(), result));
}

}  // namespace lw::cuda
