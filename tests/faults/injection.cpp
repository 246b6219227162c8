#include "faults/injection.h"

#include <array>
#include <atomic>
#include <new>
#include <utility>

#include "base/error.h"
#include "codegen/nvidia_library.h"
#include "cuda/driver.h"

namespace laneway::test {
namespace {

using lw::cuda::Driver;

constexpr int kNoSite = -1;
constexpr const char* kHook = "mock_compile_fails";

std::atomic<int> faulty_site = kNoSite;
std::atomic<int64_t> calls_seen = 0;
std::atomic<int64_t> first_failing = 0;
std::atomic<int64_t> last_failing = 0;
thread_local bool is_thread_exposed = true;
bool is_mock = false;

// Relaxed, so that ThreadSanitizer does not take every allocation for a meeting of threads.
bool strikes(Site site) {
  constexpr auto kOrder = std::memory_order_relaxed;
  if (faulty_site.load(kOrder) != static_cast<int>(site) || !is_thread_exposed) return false;
  const int64_t call = calls_seen.fetch_add(1, kOrder);
  return call >= first_failing.load(kOrder) && call <= last_failing.load(kOrder);
}

std::map<std::string, std::atomic<int64_t>>& handle_counts() {
  static auto& counts = *new std::map<std::string, std::atomic<int64_t>>;
  return counts;
}

template <auto member, typename Type = decltype(member)>
struct Wrapper;

template <auto member, typename... Args>
struct Wrapper<member, CUresult (*Driver::*)(Args...)> {
  static inline CUresult (*real)(Args...) = nullptr;
  static inline CUresult failure = CUDA_SUCCESS;
  static inline std::atomic<int64_t>* count = nullptr;
  static inline int change = 0;

  static CUresult call(Args... args) {
    if (failure != CUDA_SUCCESS && strikes(Site::DriverCall)) return failure;
    const Exposure spared(false);
    const CUresult result = real(args...);
    if (result == CUDA_SUCCESS && count != nullptr) count->fetch_add(change, std::memory_order_relaxed);
    return result;
  }
};

template <auto... members>
void let_fail(CUresult failure) {
  ((Wrapper<members>::failure = failure), ...);
}

template <auto destroy, auto... create>
void count_as(const char* kind) {
  Wrapper<destroy>::count = &handle_count(kind);
  Wrapper<destroy>::change = -1;
  ((Wrapper<create>::count = &handle_count(kind), Wrapper<create>::change = 1), ...);
}

// A broken capture ends too.
CUresult end_capture(CUstream stream, CUgraph* graph) {
  const CUresult result = Wrapper<&Driver::cuStreamEndCapture>::call(stream, graph);
  if (result != CUDA_SUCCESS || !strikes(Site::DriverCall)) return result;
  lw::cuda::driver().cuGraphDestroy(std::exchange(*graph, nullptr));
  return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

void wrap(Driver& api) {
#define LW_WRAP_FUNCTION(name) Wrapper<& Driver::name>::real = std::exchange(api.name, Wrapper<&Driver::name>::call);
  LW_DRIVER_FUNCTIONS(LW_WRAP_FUNCTION)
#undef LW_WRAP_FUNCTION
  api.cuStreamEndCapture = end_capture;

  using D = Driver;
  let_fail<&D::cuMemAlloc, &D::cuMemHostAlloc, &D::cuMemAddressReserve, &D::cuMemCreate, &D::cuMemMap,
           &D::cuMemSetAccess, &D::cuStreamCreate, &D::cuStreamCreateWithPriority, &D::cuEventCreate,
           &D::cuModuleLoadData, &D::cuModuleGetFunction, &D::cuFuncSetAttribute, &D::cuStreamBeginCapture,
           &D::cuGraphInstantiateWithFlags, &D::cuUserObjectCreate, &D::cuGraphRetainUserObject,
           &D::cuGraphAddChildGraphNode, &D::cuGraphCreate, &D::cuGraphAddKernelNode,
           &D::cuGraphExecKernelNodeSetParams>(CUDA_ERROR_OUT_OF_MEMORY);
  let_fail<&D::cuLaunchKernelEx, &D::cuGraphLaunch, &D::cuMemcpyAsync, &D::cuMemcpyHtoDAsync, &D::cuMemcpyDtoHAsync,
           &D::cuMemsetD8Async>(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);

  count_as<&D::cuMemFree, &D::cuMemAlloc>("device blocks");
  count_as<&D::cuMemFreeHost, &D::cuMemHostAlloc>("pinned blocks");
  count_as<&D::cuMemAddressFree, &D::cuMemAddressReserve>("address ranges");
  count_as<&D::cuMemRelease, &D::cuMemCreate>("pages");
  count_as<&D::cuMemUnmap, &D::cuMemMap>("mappings");
  count_as<&D::cuStreamDestroy, &D::cuStreamCreate, &D::cuStreamCreateWithPriority>("streams");
  count_as<&D::cuEventDestroy, &D::cuEventCreate>("events");
  count_as<&D::cuGraphDestroy, &D::cuStreamEndCapture, &D::cuGraphCreate>("graphs");
  count_as<&D::cuGraphExecDestroy, &D::cuGraphInstantiateWithFlags>("executable graphs");
  count_as<&D::cuCtxPopCurrent, &D::cuCtxPushCurrent>("current contexts");
}

}  // namespace

Fault::Fault(Site site, int64_t earlier, bool persists) {
  calls_seen = 0;
  first_failing = earlier;
  last_failing = persists ? INT64_MAX : earlier;
  faulty_site = static_cast<int>(site);
}

Fault::~Fault() { faulty_site = kNoSite; }
int64_t Fault::calls() { return calls_seen; }
bool Fault::has_struck() { return faulty_site != kNoSite && calls_seen > first_failing; }

Exposure::Exposure(bool is_exposed) : was_exposed_(std::exchange(is_thread_exposed, is_exposed)) {}
Exposure::~Exposure() { is_thread_exposed = was_exposed_; }

void wrap_driver() {
  try {
    wrap(const_cast<Driver&>(lw::cuda::driver()));
  } catch (const lw::Error&) {
    return;
  }
  is_mock = lw::SharedLibrary::open(std::array<std::string, 1>{lw::codegen::kDriverLibrary}).find(kHook) != nullptr;
  if (!is_mock) return;
  void* const hook = lw::codegen::open_nvidia_library(lw::codegen::NvidiaLibrary::Nvrtc).find(kHook);
  *static_cast<bool (**)()>(hook) = [] { return strikes(Site::Compile); };
}

void before_allocating() {
  if (strikes(Site::HostAllocation)) throw std::bad_alloc();
}

bool gpu_is_mocked() { return is_mock; }

std::map<std::string, int64_t> live_handles() { return {handle_counts().begin(), handle_counts().end()}; }
std::atomic<int64_t>& handle_count(const std::string& kind) { return handle_counts()[kind]; }

int64_t stride_over(int64_t cases) {
  const std::string points = lw::environment("LANEWAY_FAULT_POINTS").value_or("all");
  return points == "all" ? 1 : cases / std::stol(points) + 1;
}

}  // namespace laneway::test
