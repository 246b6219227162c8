#include "support/devices.h"

#include <map>

#include "base/os.h"

namespace laneway::test {
namespace {

// GoogleTest tears it down before main returns, while the driver is still there.
class SharedRuntimes : public testing::Environment {
 public:
  void TearDown() override { by_device.clear(); }

  std::map<std::string, Runtime> by_device;
};

auto* const runtimes = static_cast<SharedRuntimes*>(testing::AddGlobalTestEnvironment(new SharedRuntimes));

}  // namespace

const Runtime& shared_runtime(const std::string& device) {
  return runtimes->by_device.try_emplace(device, RuntimeOptions{.device = device}).first->second;
}

const std::optional<std::string>& why_no_gpu() {
  static const auto reason = []() -> std::optional<std::string> {
    try {
      shared_runtime("cuda");
      return std::nullopt;
    } catch (const DeviceUnavailable& error) {
      return error.what();
    }
  }();
  return reason;
}

bool gpu_is_required() { return lw::environment("LANEWAY_REQUIRE_GPU") == "1"; }

}  // namespace laneway::test
