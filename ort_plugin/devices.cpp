#include "ort_plugin/devices.h"

#include "base/decimal.h"
#include "base/os.h"

namespace lw::plugin {

std::string default_device() { return environment("LANEWAY_DEVICE").value_or("cuda"); }

std::string resolve_device(const std::string& device) {
  const std::string_view name = trim_spaces(device);
  if (name == "cpu" || (name == "auto" && laneway_gpu_count() == 0)) return "";
  if (name.starts_with("ort:"))
    fail(ErrorKind::InvalidArgument, "inside ONNX Runtime, add its own provider rather than the device {}",
         quote(name));
  return std::string(name == "cuda" || name == "auto" ? "cuda:0" : name);
}

std::optional<int> gpu_of(std::string_view device) {
  constexpr std::string_view kPrefix = "cuda:";
  return device.starts_with(kPrefix) ? parse_integer<int>(device.substr(kPrefix.size())) : std::nullopt;
}

std::vector<std::string> devices_with_memory() {
  const std::string forced(trim_spaces(default_device()));
  if (forced == "reference" || gpu_of(forced)) return {forced};
  std::vector<std::string> devices(forced == "cpu" ? 0 : laneway_gpu_count());
  for (size_t gpu = 0; gpu < devices.size(); ++gpu) devices[gpu] = text("cuda:{}", gpu);
  return devices;
}

OwnedRuntime open_runtime(const std::string& device, std::vector<laneway_option> options) {
  options.insert(options.end(), {{"device", device.c_str()}, {"shared", "true"}});
  laneway_runtime* runtime = nullptr;
  check(laneway_runtime_create(options.data(), options.size(), &runtime));
  return OwnedRuntime(runtime);
}

}  // namespace lw::plugin
