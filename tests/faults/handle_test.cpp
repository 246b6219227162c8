// Each handle, of the C API, ONNX Runtime or the system, has an owner before anything else can fail.
#include <laneway/pipeline.hpp>

#include "codegen/disk_cache.h"
#include "faults/sweep.h"
#include "ort/library.h"
#include "support/system.h"

namespace laneway::test {
namespace {

// Takes no sample, since a single allocation may be the one that leaks.
void fail_every_allocation_of(const std::function<void()>& call) {
  int64_t earlier = 0;
  for (bool has_struck = true; has_struck; ++earlier) {
    const Fault fault(Site::HostAllocation, earlier, false);
    const bool has_succeeded = attempt(call);
    has_struck = Fault::has_struck();
    EXPECT_TRUE(has_struck || has_succeeded);
  }
  EXPECT_GT(earlier, 1);
}

TEST(HandleLifetimes, NoWireOutlivesAFailedStep) {
  const auto token = std::make_shared<int>();
  fail_every_allocation_of([&] {
    steps::function("copy", [token](const std::vector<Tensor>& inputs) { return inputs; },
                    {steps::input("x", DType::Float32, {1})}, {DType::Float32, DType::Float32, DType::Float32});
  });
  EXPECT_EQ(token.use_count(), 1);
}

TEST(HandleLifetimes, NoFunctionOutlivesAFailedPipeline) {
  const Runtime runtime({.device = "reference"});
  const auto token = std::make_shared<int>();
  {
    const auto copy = [token](const std::vector<Tensor>& inputs) { return inputs; };
    const Wire y = steps::function("copy", copy, {steps::input("x", DType::Float32, {1})}, {DType::Float32})[0];
    fail_every_allocation_of([&] { const Pipeline pipeline(runtime, {{"y", y}}); });
  }
  EXPECT_EQ(token.use_count(), 1);
}

TEST(HandleLifetimes, NoTensorOutlivesAFailedListOfItems) {
  const Runtime runtime({.device = "reference"});
  fail_every_allocation_of([&] {
    const Tensor item = runtime.allocate(Memory::Device, DType::Float32, {4});
    Tensor::of_sequence({item, item, item}).items();
  });
  runtime.trim();
  EXPECT_EQ(runtime.stats().tensor_bytes, 0U);
}

TEST(HandleLifetimes, NoTensorOutlivesAFailedCallOfAFunction) {
  const Runtime runtime({.device = "reference"});
  {
    const Wire x = steps::input("x", DType::Float32, {4});
    const auto first = [](const std::vector<Tensor>& inputs) { return std::vector{inputs[0]}; };
    const Pipeline pipeline(runtime, {{"y", steps::function("first", first, {x, x, x}, {DType::Float32}, true)[0]}});
    fail_every_allocation_of([&] { pipeline.run({{"x", runtime.allocate(Memory::Device, DType::Float32, {4})}}); });
  }
  runtime.trim();
  EXPECT_EQ(runtime.stats().tensor_bytes, 0U);
}

TEST(HandleLifetimes, NoListOfProvidersOutlivesAFailedCopy) {
  wrap_ort();
  const lw::ort::Library& library = lw::ort::Library::find();
  const auto handles = live_handles();
  fail_every_allocation_of([&] { library.providers(); });
  EXPECT_EQ(live_handles(), handles);
}

TEST(HandleLifetimes, NoTemporaryFileOutlivesAFailedWriteToAFullCache) {
  const TemporaryFolder folder;
  const lw::codegen::DiskCache cache{folder.path(), 4096};  // so that each write evicts
  const std::string key = lw::codegen::cache_key({"key"});
  fail_every_allocation_of([&] { cache.write(key, "contents"); });
  EXPECT_EQ(cache.read(key), "contents");
  const std::filesystem::directory_iterator files(folder.path());
  EXPECT_EQ(std::distance(begin(files), end(files)), 2);  // with the tally
}

}  // namespace
}  // namespace laneway::test
