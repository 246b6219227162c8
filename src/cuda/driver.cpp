#include "cuda/driver.h"

#include <array>

#include "base/error.h"
#include "codegen/nvidia_library.h"

namespace lw::cuda {
namespace {

std::string describe(const Driver& api, CUresult result) {
  const char* name = "an unknown error";
  const char* meaning = "";
  if (api.cuGetErrorName(result, &name) != CUDA_SUCCESS) return text("CUDA error {}", static_cast<int>(result));
  api.cuGetErrorString(result, &meaning);
  return text("{} ({})", meaning, name);
}

// After one of these the driver gives the same error for all further work, so every waiter meets it by itself.
bool is_fatal(CUresult result) {
  switch (static_cast<int>(result)) {
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_NVLINK_UNCORRECTABLE:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_MPS_CLIENT_TERMINATED:
    case CUDA_ERROR_EXTERNAL_DEVICE:
    case 226:  // CUDA_ERROR_CONTAINED, which older headers lack
    case 721:  // CUDA_ERROR_TENSOR_MEMORY_LEAK, likewise
      return true;
    default: return false;
  }
}

SharedLibrary open_library() {
  try {
    return SharedLibrary::open(std::array<std::string, 1>{codegen::kDriverLibrary});
  } catch (const Error& error) {
    fail(ErrorKind::DeviceUnavailable, "no NVIDIA driver was found: {}", error.what());
  }
}

// Before any other function is looked up, since an old driver lacks some.
void check_version(const SharedLibrary& library) {
  constexpr int kMajor = CUDA_VERSION / 1000;
  decltype(&cuDriverGetVersion) get_version = nullptr;
  library.bind(get_version, "cuDriverGetVersion");
  int version = 0;
  if (get_version(&version) != CUDA_SUCCESS || version / 1000 >= kMajor) return;
  fail(ErrorKind::DeviceUnavailable,
       "this build of Laneway is for CUDA {}, and the NVIDIA driver supports only CUDA {}.{}; update the driver to {} "
       "or "
       "later, {}or use the device ort:CUDA with your own CUDA build of ONNX Runtime",
       kMajor, version / 1000, version % 1000 / 10, kMajor == 12 ? 525 : 580,
       version / 1000 == 12 ? "build Laneway with LANEWAY_CUDA=12, " : "");
}

}  // namespace

Driver::Driver() {
  const SharedLibrary library = open_library();
  check_version(library);
  LW_DRIVER_FUNCTIONS(LW_BIND_FUNCTION)
  library.bind(event_elapsed_time, "cuEventElapsedTime");
  library.bind(stream_capture_info, "cuStreamGetCaptureInfo_v2");
  library.bind(update_capture_dependencies, "cuStreamUpdateCaptureDependencies");
  library.bind(add_edges, "cuGraphAddDependencies");
  add_typed_edges = reinterpret_cast<decltype(add_typed_edges)>(library.find("cuGraphAddDependencies_v2"));
  create_condition = reinterpret_cast<decltype(create_condition)>(library.find("cuGraphConditionalHandleCreate"));
  add_node = reinterpret_cast<decltype(add_node)>(library.find("cuGraphAddNode"));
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
  fail(result == CUDA_ERROR_OUT_OF_MEMORY ? ErrorKind::OutOfMemory : ErrorKind::Device, "cannot {}: {}{}", action,
       describe(driver(), result),
       is_fatal(result) ? "; CUDA cannot recover from this, so restart the process. Any user of the GPU in the process "
                          "may have caused it"
                        : "");
}

}  // namespace lw::cuda
