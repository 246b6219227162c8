#include "cuda/driver.h"

#include <array>

#include "base/error.h"
#include "base/os.h"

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

Driver load_driver() {
  const SharedLibrary library = open_library();
  Driver api;
#define LW_SYMBOL(versioned_function) #versioned_function
#define LW_BIND(function) library.bind(api.function, LW_SYMBOL(function));
  LW_DRIVER_FUNCTIONS(LW_BIND)
#undef LW_BIND
#undef LW_SYMBOL
  library.bind(api.event_elapsed_time, "cuEventElapsedTime");
  library.bind(api.stream_capture_info, "cuStreamGetCaptureInfo_v2");
  if (const CUresult result = api.cuInit(0); result != CUDA_SUCCESS) {
    fail(ErrorKind::DeviceUnavailable, "the NVIDIA driver did not start: {}", describe(api, result));
  }
  return api;
}

}  // namespace

const Driver& driver() {
  static const Driver api = load_driver();
  return api;
}

void check(CUresult result, const char* action) {
  if (result == CUDA_SUCCESS) return;
  fail(result == CUDA_ERROR_OUT_OF_MEMORY ? ErrorKind::OutOfMemory : ErrorKind::Device, "cannot {}: {}", action,
       describe(driver(), result));
}

}  // namespace lw::cuda
