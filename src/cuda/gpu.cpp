#include "cuda/gpu.h"

#include <algorithm>

#include "codegen/compiler.h"
#include "codegen/tiles.h"

namespace lw::cuda {
namespace {

// Kernels that no model holds are kept for the next model, since unloading one synchronises the device.
constexpr size_t kMostSpareKernels = 2048;

thread_local uint64_t kernels_loaded = 0;

}  // namespace

uint64_t kernels_loaded_by_this_thread() { return kernels_loaded; }

Gpu& Gpu::get(int ordinal) {
  static std::mutex mutex;
  static auto& gpus = *new std::map<int, Gpu*>;
  const std::lock_guard lock(mutex);
  Gpu*& gpu = gpus[ordinal];
  if (gpu == nullptr) gpu = new Gpu(ordinal);
  return *gpu;
}

Gpu::Gpu(int number) : ordinal(number) {
  const Driver& api = driver();
  int count = 0;
  check(api.cuDeviceGetCount(&count), "count the GPUs");
  if (ordinal >= count)
    fail(ErrorKind::DeviceUnavailable, "there is no cuda:{}: the driver sees {} GPU(s)", ordinal, count);

  check(api.cuDeviceGet(&device, ordinal), "open the GPU");
  std::array<char, 256> letters{};
  check(api.cuDeviceGetName(letters.data(), letters.size() - 1, device), "read the GPU's name");
  name = letters.data();
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    check(api.cuDeviceGetAttribute(&value, which, device), "read the GPU's properties");
    return value;
  };
  const int architecture = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10 +
                           attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  if (architecture < 75)
    fail(ErrorKind::DeviceUnavailable, "{} is sm_{}, and Laneway needs sm_75 (Turing) or later", name, architecture);
  // Some vGPU profiles cannot map memory, and a Jetson has too few addresses to reserve for every arena.
  maps_memory = attribute(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) != 0 &&
                attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED) == 0 &&
                environment("LANEWAY_PLAIN_MEMORY").value_or("0") == "0";
  target = {architecture, architecture,
            static_cast<size_t>(attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN))};
  multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  check(api.cuDeviceTotalMem(&total_bytes, device), "read the GPU's memory size");
  check(api.cuDevicePrimaryCtxRetain(&context, device), "create the GPU's context");
}

// If the push fails, the calls in the scope report why.
Gpu::Scope::Scope(const Gpu& gpu) noexcept : pushed_(driver().cuCtxPushCurrent(gpu.context) == CUDA_SUCCESS) {
  driver().cuThreadExchangeStreamCaptureMode(&mode_);
}

Gpu::Scope::~Scope() {
  driver().cuThreadExchangeStreamCaptureMode(&mode_);
  CUcontext popped = nullptr;
  if (pushed_) driver().cuCtxPopCurrent(&popped);
}

Gpu::OwnChange::OwnChange(const Gpu& gpu) noexcept : gpu_(gpu) { ++gpu_.changes_begun_; }

Gpu::OwnChange::~OwnChange() {
  gpu_.own_bytes_ += bytes;
  ++gpu_.changes_ended_;
}

void Gpu::synchronise() const {
  const Scope scope(*this);
  check(driver().cuCtxSynchronize(), "wait for the GPU");
}

size_t Gpu::free_bytes() const {
  const Scope scope(*this);
  size_t free = 0;
  size_t total = 0;
  driver().cuMemGetInfo(&free, &total);
  return free;
}

std::optional<int64_t> Gpu::unexplained_bytes() const {
  constexpr int kTries = 3;
  for (int i = 0; i < kTries; ++i) {
    const uint64_t ended = changes_ended_;
    const int64_t bytes = static_cast<int64_t>(total_bytes - free_bytes()) - own_bytes_;
    if (changes_begun_ == ended) return bytes;
  }
  return std::nullopt;
}

Kernel Gpu::load_kernel(const std::string& source, const codegen::Target& for_target, size_t most_shared_bytes) {
  const std::string key = codegen::kernel_key(source, for_target);
  {
    const std::lock_guard lock(kernels_mutex_);
    if (const auto found = kernels_.find(key); found != kernels_.end()) return found->second;
  }
  const std::string cubin = codegen::compile(source, for_target);
  ++kernels_loaded;

  const std::lock_guard lock(kernels_mutex_);
  if (const auto found = kernels_.find(key); found != kernels_.end()) return found->second;
  if (kernels_.size() >= kernels_in_use_ + kMostSpareKernels) {
    std::erase_if(kernels_, [](const auto& entry) { return entry.second.use_count() == 1; });
    kernels_in_use_ = kernels_.size();
  }
  const Scope scope(*this);
  const Driver& api = driver();
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  check(api.cuModuleLoadData(&module, cubin.data()), "load a kernel");
  const std::shared_ptr<CUmod_st> owner(module, [this](CUmodule loaded) {
    const Scope unloading(*this);
    driver().cuModuleUnload(loaded);
  });
  check(api.cuModuleGetFunction(&function, module, codegen::kEntryPoint), "load a kernel");
  if (most_shared_bytes > 0) {
    check(api.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                 static_cast<int>(most_shared_bytes)),
          "give a kernel its shared memory");
  }
  if (for_target.has_dependent_launch()) {
    // Kernels that divide a multiprocessor's memory differently cannot overlap on it.
    check(api.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                 CU_SHAREDMEM_CARVEOUT_MAX_SHARED),
          "give a kernel its shared memory");
  }
  return kernels_[key] = Kernel(owner, function);
}

CUfunction Gpu::kept(KeptKernel& kernel, const char* source) {
  if (kernel.function == nullptr) {
    Kernel loaded = load_kernel(source, target);
    const std::lock_guard lock(kernels_mutex_);
    kernel.owner = std::move(loaded);
    kernel.function = kernel.owner.get();
  }
  return kernel.function;
}

codegen::Target chosen_target(const Gpu& gpu) {
  const std::string wanted = environment("LANEWAY_OLDEST_KERNELS").value_or("0");
  if (wanted == "0") return gpu.target;
  const auto tables = codegen::tile_tables();
  const auto named =
      std::ranges::find(tables, wanted, [](const codegen::TileTable& table) { return std::to_string(table.level); });
  const codegen::Target other = codegen::target_of((named == tables.end() ? tables.front() : *named).level);
  const bool has_its_features = other.level <= gpu.target.level || (other.level > 90 && gpu.target.level >= 90);
  if (!has_its_features || other.has_warpgroups() || other.shared_bytes > gpu.target.shared_bytes) return gpu.target;
  return {gpu.target.architecture, other.level, other.shared_bytes};
}

}  // namespace lw::cuda
