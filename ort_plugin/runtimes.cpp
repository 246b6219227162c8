#include "ort_plugin/runtimes.h"

#include <map>
#include <mutex>

#include "base/byte_size.h"
#include "base/decimal.h"
#include "base/os.h"

namespace lw::plugin {
namespace {

struct SharedRuntime {
  laneway_runtime* runtime = nullptr;
  uint64_t default_budget = 0;
  size_t sessions = 0;
};

struct Runtimes {
  std::mutex mutex;  // guards what follows
  std::map<std::string, SharedRuntime> by_device;

  SharedRuntime& open(const std::string& device) {
    if (const auto found = by_device.find(device); found != by_device.end()) return found->second;
    const std::optional<std::string> budget = environment("LANEWAY_MEMORY_BUDGET");
    SharedRuntime shared{.default_budget = budget ? parse_byte_size(*budget, "LANEWAY_MEMORY_BUDGET") : 0};
    const std::string bytes = std::to_string(shared.default_budget);
    const laneway_option options[] = {{"device", device.c_str()}, {"memory_budget", bytes.c_str()}};
    check(laneway_runtime_create(options, shared.default_budget == 0 ? 1 : 2, &shared.runtime));
    return by_device[device] = shared;
  }
};

Runtimes& runtimes() {
  static auto& all = *new Runtimes;
  return all;
}

}  // namespace

std::string default_device() { return environment("LANEWAY_DEVICE").value_or("cuda"); }

std::string resolve_device(const std::string& device) {
  const std::string_view name = trim_spaces(device);
  if (name == "cpu" || (name == "auto" && laneway_gpu_count() == 0)) return "";
  if (name.starts_with("ort:"))
    fail(ErrorKind::InvalidArgument, "inside ONNX Runtime, add its own provider rather than the device {}", quote(name));
  return std::string(name == "cuda" || name == "auto" ? "cuda:0" : name);
}

std::optional<int> gpu_of(std::string_view device) {
  constexpr std::string_view kPrefix = "cuda:";
  return device.starts_with(kPrefix) ? parse_integer<int>(device.substr(kPrefix.size())) : std::nullopt;
}

const laneway_runtime* runtime_of(const std::string& device) {
  const std::lock_guard lock(runtimes().mutex);
  return runtimes().open(device).runtime;
}

void for_each_runtime(const std::function<void(const laneway_runtime*)>& visit) {
  std::unique_lock lock(runtimes().mutex);
  const std::map<std::string, SharedRuntime> open = runtimes().by_device;
  lock.unlock();
  for (const auto& [device, shared] : open) visit(shared.runtime);
}

RuntimeLease::RuntimeLease(std::string device, std::optional<uint64_t> budget) : device_(std::move(device)) {
  const std::lock_guard lock(runtimes().mutex);
  SharedRuntime& shared = runtimes().open(device_);
  if (budget) check(laneway_runtime_set_memory_budget(shared.runtime, *budget));
  ++shared.sessions;
  runtime_ = shared.runtime;
}

RuntimeLease::~RuntimeLease() {
  const std::lock_guard lock(runtimes().mutex);
  SharedRuntime& shared = runtimes().by_device.find(device_)->second;
  if (--shared.sessions > 0) return;
  laneway_runtime_trim(runtime_);
  laneway_runtime_set_memory_budget(runtime_, shared.default_budget);
}

}  // namespace lw::plugin
