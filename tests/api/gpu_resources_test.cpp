// What only a GPU has: kinds of memory in one batch, pinned memory, graphs, and the driver's own figures.
#include <random>

#include "api/gpu.h"
#include "api/heavy.h"
#include "api/held_lane.h"
#include "api/scorer.h"
#include "support/errors.h"
#include "support/model_writer.h"
#include "support/tensors.h"
#include "support/threads.h"

namespace laneway::test {
namespace {

using GpuBatches = GpuTest;
using GpuPinned = GpuTest;
using GpuGraphs = GpuTest;
using GpuAlone = GpuTest;  // no other process may use the GPU meanwhile

bool is_pinned(const Tensor& tensor) {
  CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
  unsigned type = 0;
  void* result = &type;
  check(driver().cuPointerGetAttributes(1, &attribute, &result, reinterpret_cast<CUdeviceptr>(tensor.data())),
        "ask about a pointer");
  return type == CU_MEMORYTYPE_HOST;
}

Model load_copier(const Runtime& runtime) {
  ModelWriter writer;
  const auto x = writer.input("x", DType::Float32, {"batch", 256});
  writer.output("y", DType::Float32, writer.node("Max", {x, writer.constant(tensor_of<float>({}, {-2}))}));
  return runtime.load(writer.bytes());
}

Tensor checked_copy(const Model& copier, uint64_t bytes, uint32_t seed = 1) {
  const Tensor x = random_floats({static_cast<int64_t>(bytes / 1_KiB), 256}, seed);
  Tensor y = copier.run({{"x", x}})["y"];
  EXPECT_TRUE(std::ranges::equal(y.values<float>(), x.values<float>()));
  return y;
}

TEST_F(GpuBatches, OneBatchMixesHostPinnedAndDeviceTensors) {
  const Runtime own({.device = "cuda", .max_lanes = 1});
  const Model model = scorer::load(own);
  constexpr std::array kinds{Memory::Host, Memory::Pinned, Memory::Device};
  for (uint32_t round = 0; round < 6; ++round) {  // past the run that builds a graph
    std::vector<Tensors> originals;
    std::vector<Tensors> inputs;
    std::vector<Tensors> outputs;
    for (uint32_t i = 0; i < 27; ++i) {
      const Tensors& original = originals.emplace_back(scorer::inputs(100 * round + i, 1 + i % 2));
      const uint32_t choice = (i + 5 * round) % 27;
      inputs.push_back({{"ids", clone(original, kinds[choice % 3])["ids"]},
                        {"features", clone(original, kinds[choice / 3 % 3])["features"]}});
      outputs.push_back({{"scores", model.allocate_outputs(original, kinds[choice / 9])["scores"]}});
    }
    HeldLane held(model);
    std::vector<Future> futures;
    futures.reserve(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) futures.push_back(model.submit(inputs[i], outputs[i]));
    held.release();
    for (size_t i = 0; i < inputs.size(); ++i) {
      EXPECT_TRUE(scorer::is_right(clone(futures[i].get(), Memory::Host), originals[i])) << round << ", " << i;
    }
  }
  EXPECT_LE(own.stats().batches, 6U * 3);
}

TEST_F(GpuBatches, ARequestInDeviceMemoryIsSplitToo) {
  const Heavy heavy(1);
  const Runtime own({.device = "cuda", .memory_budget = 40_MiB + Heavy::kWeightBytes + kPage});
  const Model model = own.load(heavy.bytes());
  const Tensors inputs = Heavy::inputs(1, 30);
  const Tensors outputs = clone(model.allocate_outputs(inputs), Memory::Device);
  model.run(clone(inputs, Memory::Device), outputs);
  EXPECT_TRUE(heavy.is_right(clone(outputs, Memory::Host), inputs));
  EXPECT_EQ(own.stats().split, 1U);
}

TEST_F(GpuPinned, LargeOutputsArePinnedUntilThreeQuartersOfTheCapAreUsed) {
  constexpr uint64_t kCap = 64_MiB;
  const Runtime own({.device = "cuda", .pinned_budget = kCap});
  own.allocate(Memory::Pinned, DType::UInt8, {kCap});  // or outputs would be pageable while more is being pinned
  const Model copier = load_copier(own);
  EXPECT_FALSE(is_pinned(checked_copy(copier, 127_KiB)));
  EXPECT_TRUE(is_pinned(checked_copy(copier, 128_KiB)));

  std::vector<Tensor> held;
  held.reserve(80);
  for (uint32_t seed = 0; seed < 80; ++seed) held.push_back(checked_copy(copier, 1_MiB, seed));
  EXPECT_EQ(std::ranges::count_if(held, is_pinned), 48);
  EXPECT_FALSE(is_pinned(held.back()));
  EXPECT_LE(own.stats().pinned_bytes, kCap);
  EXPECT_TRUE(throws<OutOfMemory>([&] { own.allocate(Memory::Pinned, DType::UInt8, {kCap / 2}); }, "pinned_budget"));

  held.clear();
  EXPECT_TRUE(is_pinned(checked_copy(copier, 1_MiB)));
  const uint64_t before = own.stats().pinned_bytes;
  own.trim();
  EXPECT_LT(own.stats().pinned_bytes, before);
}

TEST_F(GpuPinned, RequestsLargerThanTheCapRunEvenWhereItIsZero) {
  for (const uint64_t cap : {0_MiB, 1_MiB}) {
    const Runtime own({.device = "cuda", .pinned_budget = cap});
    const Model copier = load_copier(own);
    const Model model = scorer::load(own);
    on_threads(4, [&](uint32_t thread) {
      for (uint32_t i = 0; i < 5; ++i) {
        checked_copy(copier, 3_MiB, 10 * thread + i);
        EXPECT_TRUE(scorer::works(model, 10 * thread + i));
        EXPECT_THROW(model.run(scorer::inputs_with_id(i, scorer::kVocabulary)), InvalidInput);
      }
    });
    EXPECT_LE(own.stats().pinned_bytes, cap);
  }
}

TEST_F(GpuGraphs, AreBuiltOnlyWhenTheOptionAllows) {
  for (const std::string graphs : {"on", "load", "off"}) {
    const Runtime own({.device = "cuda", .graphs = graphs});
    const Model model = scorer::load(own);
    const uint64_t once_loaded = own.stats().graphs;
    for (uint32_t seed = 0; seed < 10; ++seed) EXPECT_TRUE(scorer::works(model, seed));
    EXPECT_EQ(own.stats().graphs > once_loaded, graphs == "on") << graphs;
    model.warm(scorer::inputs(0).shapes(), 1);
    EXPECT_EQ(own.stats().graphs > once_loaded, graphs != "off") << graphs;
    EXPECT_EQ(own.stats().shapes_tuned, 1U);
    EXPECT_TRUE(scorer::works(model));
  }
}

TEST_F(GpuGraphs, AreBuiltWhileAnotherThreadSynchronisesTheDevice) {
  const Runtime own({.device = "cuda"});
  const Model model = scorer::load(own);
  const std::jthread synchroniser([](const std::stop_token& stop) {
    const Context context(Context::kPrimary);
    while (!stop.stop_requested()) ASSERT_EQ(caller_driver().synchronize_context(), CUDA_SUCCESS);
  });
  // Too few runs of each shape for tuning, which would drop its graph.
  for (uint32_t seed = 0; seed < 300; ++seed) {
    const Tensors inputs = scorer::inputs(seed, 1, 1 + seed / 30);
    EXPECT_TRUE(scorer::is_right(model.submit(inputs).get(), inputs));
  }
  EXPECT_GE(own.stats().graphs, 10U);
}

TEST_F(GpuGraphs, WarmCoversTheBatchesOfItsCallers) {
  const Runtime own({.device = "cuda", .max_lanes = 1, .graphs = "load"});
  const Model model = scorer::load(own);
  model.warm(scorer::inputs(0, 1).shapes(), 5);
  EXPECT_EQ(own.stats().shapes_tuned, 5U) << "batches of 1, 2, 3, 4 and 6";
  EXPECT_GE(own.stats().graphs, 5U);
}

size_t free_device_bytes() {
  size_t free = 0;
  size_t total = 0;
  check(driver().cuMemGetInfo(&free, &total), "read the free memory");
  return free;
}

TEST_F(GpuAlone, TheDriverNeverSeesMoreThanTheBudgetAndGetsItBack) {
  constexpr uint64_t kBudget = 128_MiB;
  const Heavy heavy(1);
  const size_t at_first = free_device_bytes();
  size_t least = at_first;
  const Runtime own({.device = "cuda", .memory_budget = kBudget});
  {
    const std::jthread watcher([&](const std::stop_token& stop) {
      const Context context(Context::kPrimary);
      while (!stop.stop_requested()) least = std::min(least, free_device_bytes());
    });
    const Model large = own.load(heavy.bytes());
    const Model small = own.load(scorer::bytes());
    small.warm(scorer::inputs(0, 1).shapes(), 2);
    on_threads(8, [&](uint32_t thread) {
      std::mt19937 random(thread);
      for (int i = 0; i < 20; ++i) {
        EXPECT_TRUE(heavy.works(large, i == 10 ? 400 : 1 + random() % 64, random()));
        const Tensors inputs = scorer::inputs(random(), 1, 1 + random() % 200);  // recurs, and so makes graphs
        for (int run = 0; run < 10; ++run) EXPECT_TRUE(scorer::is_right(small.run(inputs), inputs, 1e-2));
      }
    });
    EXPECT_LE(own.stats().reserve_used_bytes, own.stats().reserve_bytes);
  }
  EXPECT_LE(at_first - least, kBudget);
  EXPECT_GT(at_first - least, kBudget / 4);
  EXPECT_GE(own.stats().split, 8U);
  own.trim();
  EXPECT_GE(free_device_bytes() + own.stats().reserve_bytes, at_first);
}

}  // namespace
}  // namespace laneway::test
