#include "runtime/shared_runtime.h"

#include <list>
#include <map>
#include <mutex>

#include "base/byte_size.h"
#include "base/fork.h"
#include "base/os.h"

namespace lw {
namespace {

// What one caller asks of the budget. Where there is a number, 0 is no limit.
struct Claim {
  size_t whole = 0;
  std::optional<size_t> share;
};

class SharedRuntime {
 public:
  explicit SharedRuntime(RuntimeOptions options) : runtime_(without_budget(std::move(options))) {}

  const RuntimeGroup& runtime() const { return runtime_; }

  std::list<Claim>::iterator add(const Claim& claim) {
    const std::optional<std::string> variable = environment("LANEWAY_MEMORY_BUDGET");
    const std::lock_guard lock(mutex_);
    from_environment_ = variable ? parse_byte_size(*variable, "LANEWAY_MEMORY_BUDGET") : 0;
    const auto added = claims_.insert(claims_.end(), claim);
    try {
      apply();
    } catch (...) {
      claims_.erase(added);
      throw;
    }
    return added;
  }

  // Where tensors that are still held do not fit the smaller budget, the larger one stays until the next change.
  void remove(std::list<Claim>::iterator claim) noexcept {
    const std::lock_guard lock(mutex_);
    claims_.erase(claim);
    try {
      apply();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    }
  }

 private:
  static RuntimeOptions without_budget(RuntimeOptions options) {
    options.gpu.memory_budget = 0;
    return options;
  }

  size_t wanted_budget() const {
    size_t least = SIZE_MAX;
    size_t sum = 0;
    bool is_unlimited = false;
    for (const auto& [whole, share] : claims_) {
      if (whole != 0) least = std::min(least, whole);
      is_unlimited = is_unlimited || share == 0 || __builtin_add_overflow(sum, share.value_or(0), &sum);
    }
    if (least != SIZE_MAX) return least;
    // ONNX Runtime's devices keep no budget, and the variable and the shares are meant for the engine's.
    const std::string& device = runtime_.device_name();
    if (device == "cpu" || device.starts_with("ort:")) return 0;
    if (from_environment_ != 0) return from_environment_;
    return is_unlimited ? 0 : sum;
  }

  void apply() {
    const size_t wanted = wanted_budget();
    if (wanted != applied_) runtime_.set_memory_budget(wanted);
    applied_ = wanted;
  }

  const RuntimeGroup runtime_;
  std::mutex mutex_;  // guards what follows
  std::list<Claim> claims_;
  size_t from_environment_ = 0;
  size_t applied_ = 0;
};

std::shared_ptr<SharedRuntime> find_or_open(const RuntimeOptions& options) {
  struct Open {
    std::mutex mutex;  // guards what follows
    std::map<std::string, std::weak_ptr<SharedRuntime>> runtimes;
  };
  static Open* const open = [] {
    after_fork([] { std::construct_at(open); });
    return new Open;
  }();
  const auto key_for = [&](std::string device) {
    for (const auto& [name, value] : options.ort.provider_options) device += text("\n{}={}", name, value);
    return device;
  };
  const DeviceChoice& wanted = options.device;
  const std::lock_guard lock(open->mutex);
  std::weak_ptr<SharedRuntime>& as_asked = open->runtimes[key_for(
      text("{} {} {} {}", static_cast<int>(wanted.kind), wanted.ordinal, wanted.provider, join(wanted.ordinals)))];
  if (std::shared_ptr<SharedRuntime> known = as_asked.lock()) return known;
  // "auto" and "cuda:all" may turn out to be a device that is open under its own name.
  auto shared = std::make_shared<SharedRuntime>(options);
  std::weak_ptr<SharedRuntime>& as_found = open->runtimes[key_for(shared->runtime().device_name())];
  if (std::shared_ptr<SharedRuntime> known = as_found.lock()) shared = std::move(known);
  as_asked = as_found = shared;
  return shared;
}

}  // namespace

std::shared_ptr<const RuntimeGroup> share_runtime(const RuntimeOptions& options) {
  std::shared_ptr<SharedRuntime> shared = find_or_open(options);
  const auto claim = shared->add({options.gpu.memory_budget, options.memory_share});
  return {&shared->runtime(), [shared, claim](const RuntimeGroup*) { shared->remove(claim); }};
}

}  // namespace lw
