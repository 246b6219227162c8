#pragma once

#include <cstdint>

#include "base/os.h"
#include "base/platform.h"

namespace lw::codegen {

constexpr const char* kDriverLibrary = kOnWindows ? "nvcuda.dll" : "libcuda.so.1";

enum class NvidiaLibrary : uint8_t { Nvrtc, CublasLt, Cudnn };

// From the system's loader, which also finds a copy that the process has loaded; else from a CUDA toolkit or NVIDIA's
// wheels. Throws DeviceUnavailable, saying what to install.
SharedLibrary open_nvidia_library(NvidiaLibrary library);

}  // namespace lw::codegen
