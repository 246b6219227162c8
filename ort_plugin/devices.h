#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ort_plugin/boundary.h"

namespace lw::plugin {

using OwnedRuntime = std::unique_ptr<laneway_runtime, Release<laneway_runtime_release>>;

// LANEWAY_DEVICE, or "cuda".
std::string default_device();

// "cuda" becomes "cuda:0". Empty where Laneway is to take nothing: for "cpu", and for "auto" without a GPU.
std::string resolve_device(const std::string& device);

// The N of "cuda:N".
std::optional<int> gpu_of(std::string_view device);

// All the GPUs, unless LANEWAY_DEVICE names one device.
std::vector<std::string> devices_with_memory();

// The one that the whole process shares.
OwnedRuntime open_runtime(const std::string& device, std::vector<laneway_option> options = {});

}  // namespace lw::plugin
