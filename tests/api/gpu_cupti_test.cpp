// What a warm run asks of the driver, as CUPTI sees it. CUPTI and compute-sanitizer cannot attach to one process: under
// the latter, pass --gtest_filter=-*Cupti*.
#include "api/gpu.h"

#if __has_include(<cupti.h>) && __has_include(<crt/host_defines.h>)

#include <cupti.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <utility>

#include "api/finder.h"
#include "api/scorer.h"
#include "base/error.h"
#include "base/os.h"

namespace laneway::test {
namespace {

using Names = std::vector<std::string>;

// The driver calls of all threads, by kind.
struct Calls {
  Names allocations;  // and frees
  Names on_the_default_stream;
  Names device_synchronisations;
  Names graph_launches;
  Names unchecked;  // these take a stream that this file cannot read
};

bool mentions(std::string_view function, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](std::string_view word) { return function.find(word) != function.npos; });
}

// Empty for a function that is not listed here.
std::optional<CUstream> stream_of(std::string_view function, const void* arguments) {
  using Reader = CUstream (*)(const void*);
#define STREAM_IN(name, field)                                                               \
  {                                                                                          \
#name, [](const void* given) { return static_cast<const name##_params*>(given)->field; } \
  }
  static const std::map<std::string_view, Reader> readers{
      STREAM_IN(cuMemcpyAsync, hStream),        STREAM_IN(cuMemcpyHtoDAsync_v2, hStream),
      STREAM_IN(cuMemcpyDtoHAsync_v2, hStream), STREAM_IN(cuMemcpyDtoDAsync_v2, hStream),
      STREAM_IN(cuMemsetD8Async, hStream),      STREAM_IN(cuMemsetD32Async, hStream),
      STREAM_IN(cuLaunchKernel, hStream),       STREAM_IN(cuLaunchKernelEx, config->hStream),
      STREAM_IN(cuGraphLaunch, hStream),        STREAM_IN(cuEventRecord, hStream),
      STREAM_IN(cuStreamWaitEvent, hStream),    STREAM_IN(cuStreamSynchronize, hStream),
      STREAM_IN(cuStreamQuery, hStream),        STREAM_IN(cuStreamIsCapturing, hStream),
  };
#undef STREAM_IN
  const auto reader = readers.find(function);
  if (reader == readers.end()) return std::nullopt;
  return reader->second(arguments);
}

void classify(const std::string& function, const void* arguments, Calls& calls) {
  if (mentions(function, {"Alloc", "Free", "cuMemCreate", "cuMemRelease", "cuMemMap", "cuMemUnmap", "HostRegister"})) {
    calls.allocations.push_back(function);
  }
  if (mentions(function, {"cuCtxSynchronize"})) calls.device_synchronisations.push_back(function);
  if (mentions(function, {"cuGraphLaunch"})) calls.graph_launches.push_back(function);
  if (const auto stream = stream_of(function, arguments)) {
    if (*stream == nullptr || *stream == CU_STREAM_LEGACY || *stream == CU_STREAM_PER_THREAD) {
      calls.on_the_default_stream.push_back(function);
    }
  } else if (mentions(function, {"Async", "Launch", "cuStream", "cuEventRecord"})) {
    calls.unchecked.push_back(function);
  } else if (mentions(function, {"cuMemcpy", "cuMemset"})) {
    calls.on_the_default_stream.push_back(function);
  }
}

class GpuCupti : public GpuTest {
 protected:
  void SetUp() override {
    GpuTest::SetUp();
    if (IsSkipped() || HasFatalFailure()) return;
    try {
      const auto library = lw::SharedLibrary::open(std::array<std::string, 2>{"libcupti.so.13", "libcupti.so.12"});
      library.bind(subscribe_, "cuptiSubscribe");
      library.bind(unsubscribe_, "cuptiUnsubscribe");
      library.bind(enable_domain_, "cuptiEnableDomain");
    } catch (const lw::Error& error) {
      GTEST_SKIP() << "needs CUPTI: " << error.what();
    }
    ASSERT_EQ(subscribe_(&subscriber_, on_call, this), CUPTI_SUCCESS);
  }

  void TearDown() override {
    if (subscriber_ != nullptr) unsubscribe_(subscriber_);
  }

  Calls watch(const std::function<void()>& action) {
    EXPECT_EQ(enable_domain_(1, subscriber_, CUPTI_CB_DOMAIN_DRIVER_API), CUPTI_SUCCESS);
    action();
    EXPECT_EQ(enable_domain_(0, subscriber_, CUPTI_CB_DOMAIN_DRIVER_API), CUPTI_SUCCESS);
    const std::lock_guard lock(mutex_);
    return std::exchange(calls_, {});
  }

 private:
  static void CUPTIAPI on_call(void* self, CUpti_CallbackDomain domain, CUpti_CallbackId /*id*/, const void* data) {
    if (domain != CUPTI_CB_DOMAIN_DRIVER_API) return;
    const auto& call = *static_cast<const CUpti_CallbackData*>(data);
    if (call.callbackSite != CUPTI_API_ENTER || call.functionName == nullptr) return;
    auto& test = *static_cast<GpuCupti*>(self);
    const std::lock_guard lock(test.mutex_);
    classify(call.functionName, call.functionParams, test.calls_);
  }

  decltype(&cuptiSubscribe) subscribe_ = nullptr;
  decltype(&cuptiUnsubscribe) unsubscribe_ = nullptr;
  decltype(&cuptiEnableDomain) enable_domain_ = nullptr;
  CUpti_SubscriberHandle subscriber_ = nullptr;
  std::mutex mutex_;  // guards `calls_`
  Calls calls_;
};

TEST_F(GpuCupti, AWarmRunIsOneGraphLaunchWithNoAllocationDefaultStreamOrDeviceWait) {
  const Model model = scorer::load(Runtime({.device = "cuda"}));
  model.warm(scorer::inputs(0).shapes(), 1);
  uint32_t seed = 0;
  for (const Memory memory : {Memory::Host, Memory::Pinned, Memory::Device}) {
    SCOPED_TRACE(testing::Message() << "memory " << static_cast<int>(memory));
    const Tensors first = clone(scorer::inputs(0), memory);
    model.run(first, memory == Memory::Host ? Tensors() : model.allocate_outputs(first, memory));  // may capture
    for (int i = 0; i < 3; ++i) {
      const Tensors original = scorer::inputs(++seed);
      const Tensors inputs = clone(original, memory);
      const Tensors given = memory == Memory::Host ? Tensors() : model.allocate_outputs(inputs, memory);
      Tensors outputs;
      const Calls calls = watch([&] { outputs = model.run(inputs, given); });
      EXPECT_TRUE(scorer::is_right(clone(outputs, Memory::Host), original));
      EXPECT_EQ(calls.allocations, Names());
      EXPECT_EQ(calls.on_the_default_stream, Names());
      EXPECT_EQ(calls.device_synchronisations, Names());
      EXPECT_EQ(calls.unchecked, Names());
      EXPECT_EQ(calls.graph_launches.size(), 1U);
    }
  }
}

TEST_F(GpuCupti, AWarmPipelineMakesNoAllocation) {
  const Pipeline pipeline = finder::create(Runtime({.device = "cuda"}));
  const Tensors inputs = finder::inputs(8);
  pipeline.warm(inputs.shapes(), 1);
  for (int i = 0; i < 5; ++i) pipeline.run(inputs);
  Tensors outputs;
  const Calls calls = watch([&] { outputs = pipeline.run(inputs); });
  EXPECT_TRUE(finder::is_right(outputs, 8));
  EXPECT_EQ(calls.allocations, Names());
  EXPECT_EQ(calls.on_the_default_stream, Names());
  EXPECT_EQ(calls.device_synchronisations, Names());
}

TEST_F(GpuCupti, TheWatchCatchesWhatAWarmRunMustNotDo) {
  const Model model = scorer::load(Runtime({.device = "cuda"}));
  const Calls cold = watch([&] { model.run(scorer::inputs(1, 50000, 2)); });
  EXPECT_NE(cold.allocations, Names());

  const Tensors from = clone(scorer::inputs(1), Memory::Pinned);
  const Tensors to = clone(from, Memory::Device);
  const Calls careless = watch([&] {
    copy(from, to, nullptr);
    check(caller_driver().synchronize_context(), "wait for the device");
  });
  EXPECT_EQ(careless.on_the_default_stream.size(), from.size());
  EXPECT_EQ(careless.device_synchronisations.size(), 1U);
  EXPECT_EQ(careless.graph_launches, Names());
}

}  // namespace
}  // namespace laneway::test

#else

TEST(GpuCupti, WasNotBuilt) { GTEST_SKIP() << "CUPTI's headers were not found when this was built"; }

#endif
