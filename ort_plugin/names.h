// What the plugin, `laneway exec` and the library that it preloads agree on. exec/sitecustomize.py repeats some.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "base/platform.h"

namespace lw::plugin {

constexpr const char* kPluginFile = kOnWindows ? "laneway_ort_plugin.dll" : "liblaneway_ort_plugin.so";
constexpr const char* kPreloadFile = "liblaneway_exec.so";
constexpr const char* kPythonHookFolder = "laneway-exec";

// ONNX Runtime moves a provider's tensors to the one kind of memory that it declares, so there is one for each kind.
constexpr const char* kHostProvider = "LanewayExecutionProvider";
constexpr const char* kDeviceProvider = "LanewayDeviceExecutionProvider";

// The release that brought plugins, and so the version of the API that is asked for.
constexpr uint32_t kOrtVersion = 23;

// The N of the release "1.N.M". A later major release is newer than all of those.
inline uint32_t minor_of(const char* release) {
  return std::strncmp(release, "1.", 2) == 0 ? std::strtoul(release + 2, nullptr, 10) : UINT32_MAX;
}

// Variables of the environment that `laneway exec` sets.
constexpr const char* kExecReport = "LANEWAY_EXEC_REPORT";  // a file: "+NAME" for a model taken, "-WHY" for one left
constexpr const char* kExecPlugin = "LANEWAY_EXEC_PLUGIN";
constexpr const char* kExecCpu = "LANEWAY_EXEC_CPU";
constexpr const char* kExecHostMemory = "LANEWAY_EXEC_HOST_MEMORY";
constexpr const char* kExecPrecision = "LANEWAY_EXEC_PRECISION";

}  // namespace lw::plugin
