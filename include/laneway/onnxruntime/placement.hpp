// Which runtime a session's model goes to. Part of <laneway/onnxruntime.hpp>.
#ifndef LANEWAY_ONNXRUNTIME_PLACEMENT_HPP
#define LANEWAY_ONNXRUNTIME_PLACEMENT_HPP

#include <cstdlib>
#include <laneway/onnxruntime/options.hpp>

namespace Ort {  // NOLINT(modernize-concat-nested-namespaces): clang-format cannot read the result
inline namespace on_laneway {
namespace detail {

inline std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? std::optional<std::string>(value) : std::nullopt;
}

// The N of "cuda:N".
inline std::optional<int> gpu_ordinal(std::string_view device) {
  constexpr std::string_view kPrefix = "cuda:";
  if (!device.starts_with(kPrefix)) return std::nullopt;
  return number<int>("the GPU's number", device.substr(kPrefix.size()));
}

// A reference runtime opens no device, and reads a size such as "2GiB" as every other does.
inline uint64_t bytes_in(const std::string& size) {
  const laneway_option options[] = {{"device", "reference"}, {"memory_budget", size.c_str()}};
  laneway_runtime* runtime = nullptr;
  laneway::detail::check(laneway_runtime_create(options, std::size(options), &runtime));
  laneway::Stats stats{};
  stats.struct_size = sizeof(stats);
  const laneway_status status = laneway_runtime_stats(runtime, &stats);
  laneway_runtime_release(runtime);
  laneway::detail::check(status);
  return stats.memory_budget;
}

// The runtime of all the sessions on one device. Its budget is the sum of their limits.
class SharedRuntime {
 public:
  explicit SharedRuntime(const laneway::RuntimeOptions& options)
      : runtime_(options), on_gpu_(runtime_.device().starts_with("cuda")) {
    const bool is_engine = on_gpu_ || runtime_.device() == "reference";
    const std::optional<std::string> budget = environment("LANEWAY_MEMORY_BUDGET");
    if (is_engine && budget) runtime_.set_memory_budget(bytes_in(*budget));
    adds_limits_ = is_engine && !budget;
  }

  static std::shared_ptr<SharedRuntime> of(const std::string& device, int device_id) {
    static std::mutex mutex;  // guards `open`
    static std::map<std::string, std::weak_ptr<SharedRuntime>> open;
    laneway::RuntimeOptions options{.device = device};
    const std::string id = std::to_string(device_id);
    if (device == "cuda") options.device += ":" + id;
    if (device == "ort:CUDA") options.provider_options["device_id"] = id;

    const std::scoped_lock lock(mutex);
    std::weak_ptr<SharedRuntime>& slot = open[options.provider_options.empty() ? options.device : device + id];
    std::shared_ptr<SharedRuntime> shared = slot.lock();
    if (!shared) slot = shared = std::make_shared<SharedRuntime>(options);
    return shared;
  }

  const laneway::Runtime& runtime() const { return runtime_; }
  bool on_gpu() const { return on_gpu_; }

  void add_limit(uint64_t limit) {
    const std::scoped_lock lock(mutex_);
    const auto added = limits_.insert(limit);
    if (const laneway_status status = apply_limits(); status != LANEWAY_OK) {
      limits_.erase(added);
      laneway::detail::throw_last_error(status);
    }
  }

  // Where tensors that are still held do not fit the smaller budget, the larger one stays until the next change.
  void remove_limit(uint64_t limit) {
    const std::scoped_lock lock(mutex_);
    limits_.erase(limits_.find(limit));
    apply_limits();
  }

 private:
  // 0 while any session has no limit.
  uint64_t sum_of_limits() const {
    constexpr uint64_t kUnlimited = uint64_t{1} << 48U;  // beyond any GPU, as ONNX Runtime's default is
    uint64_t sum = 0;
    for (const uint64_t limit : limits_) {
      if (limit == 0 || limit >= kUnlimited) return 0;
      sum += limit;
    }
    return sum;
  }

  laneway_status apply_limits() {
    const uint64_t sum = sum_of_limits();
    if (!adds_limits_ || sum == applied_) return LANEWAY_OK;
    const laneway_status status = laneway_runtime_set_memory_budget(runtime_.handle(), sum);
    if (status == LANEWAY_OK) applied_ = sum;
    return status;
  }

  laneway::Runtime runtime_;
  bool on_gpu_;
  bool adds_limits_ = false;
  std::mutex mutex_;  // guards limits_ and applied_
  std::multiset<uint64_t> limits_;
  uint64_t applied_ = 0;
};

// A session's part of a shared runtime's budget.
class Share {
 public:
  Share(std::shared_ptr<SharedRuntime> shared, uint64_t limit) : shared_(std::move(shared)), limit_(limit) {
    shared_->add_limit(limit_);
  }
  Share(const Share&) = delete;
  Share& operator=(const Share&) = delete;
  ~Share() { shared_->remove_limit(limit_); }

  const SharedRuntime* operator->() const { return shared_.get(); }

 private:
  std::shared_ptr<SharedRuntime> shared_;
  uint64_t limit_;
};

// A model on a shared runtime. The model goes first, so that the budget can shrink.
struct Placement {
  template <typename Source>
  Placement(const std::string& device, const OrtCUDAProviderOptionsV2& cuda, const Source& source,
            const laneway::ModelOptions& options)
      : share(SharedRuntime::of(device, cuda.device_id), cuda.gpu_mem_limit),
        model(share->runtime().load(source, options)) {}

  // Between tensors of one size, of which one is on the GPU. It waits for the copy.
  void copy_on_gpu(const laneway::Tensor& from, const laneway::Tensor& to) const {
    using laneway::detail::check;
    const int gpu = gpu_ordinal(share->runtime().device()).value_or(0);
    void* stream = nullptr;
    check(laneway_stream_acquire(gpu, &stream));
    laneway_ticket* end = nullptr;
    laneway_status status = laneway_stream_copy(gpu, stream, to.handle(), from.handle());
    if (status == LANEWAY_OK) status = laneway_stream_mark(gpu, stream, &end);
    if (status == LANEWAY_OK) status = laneway_ticket_wait(end);
    laneway_ticket_release(end);
    laneway_stream_release(gpu, stream);
    check(status);
  }

  Share share;
  laneway::Model model;
};

// ONNX Runtime's CUDA provider may have the operators that the engine lacks. If not, only they go to the CPU or,
// failing that, the whole model does.
template <typename Source>
std::unique_ptr<Placement> place(const Source& source, const std::optional<OrtCUDAProviderOptionsV2>& cuda,
                                 laneway::ModelOptions options, bool may_use_cpu) {
  OrtCUDAProviderOptionsV2 provider = cuda.value_or(OrtCUDAProviderOptionsV2{});
  const std::string device = environment("LANEWAY_DEVICE").value_or(cuda ? "cuda" : "cpu");
  provider.device_id = gpu_ordinal(device).value_or(provider.device_id);
  options.precision = provider.use_tf32 ? "default" : "fp32";
  options.fallback = false;
  options.late_fallback = may_use_cpu;
  std::string refusal;
  laneway_status status = LANEWAY_OK;
  try {
    return std::make_unique<Placement>(device, provider, source, options);
  } catch (const laneway::Error& error) {
    // ONNX Runtime has the last word on what is invalid.
    status = error.status();
    if (status != LANEWAY_UNSUPPORTED && status != LANEWAY_INVALID_MODEL) throw;
    if (device == "cpu" || device.starts_with("ort:")) throw;
    refusal = error.what();
  }

  std::string last_problem;
  for (const std::string& fallback : {std::string("ort:CUDA"), device, std::string("cpu")}) {
    if (fallback == "ort:CUDA" ? device == "reference" : !may_use_cpu) continue;
    options.fallback = fallback == device;  // loading then names the operators
    try {
      auto placed = std::make_unique<Placement>(fallback, provider, source, options);
      if (!options.fallback)
        warn_once("running a model with ONNX Runtime on " + fallback + ", since Laneway's engine cannot: " + refusal);
      return placed;
    } catch (const laneway::Error& error) {
      last_problem = "\nNor can " + fallback + " run it: " + error.what();
    }
  }
  throw laneway::Error(status, refusal + last_problem);
}

}  // namespace detail
}  // namespace on_laneway
}  // namespace Ort

#endif
