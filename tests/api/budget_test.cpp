#include <atomic>
#include <future>
#include <random>

#include "api/heavy.h"
#include "api/held_lane.h"
#include "api/scorer.h"
#include "support/devices.h"
#include "support/errors.h"
#include "support/threads.h"

namespace laneway::test {
namespace {

class Budgeted : public DeviceTest {
 protected:
  // A runtime with this many pages for arenas and tensors, once `models` heavy ones are loaded.
  static Runtime open(uint64_t models, uint64_t pages, int lanes = 4) {
    const uint64_t weight_pages = (models * Heavy::kTableBytes + kPage - 1) / kPage;
    const uint64_t budget = 32_MiB + models * 8_MiB + (weight_pages + pages) * kPage;
    return Runtime({.device = device(), .memory_budget = budget, .max_lanes = lanes});
  }

  static testing::AssertionResult has_held(const Runtime& runtime) {
    const Stats stats = runtime.stats();
    const uint64_t sum =
        stats.weight_bytes + stats.arena_bytes + stats.tuning_bytes + stats.tensor_bytes + stats.reserve_bytes;
    return testing::AssertionResult(sum == stats.device_bytes && sum <= stats.peak_device_bytes &&
                                    stats.peak_device_bytes <= stats.memory_budget)
           << "the kinds add up to " << sum << ", the total is " << stats.device_bytes << ", its peak "
           << stats.peak_device_bytes << " and the budget " << stats.memory_budget;
  }

  static std::string pages(uint64_t count) { return "(" + std::to_string(count * kPage) + " bytes)"; }

  static const Heavy& independent() {
    static const Heavy heavy(1);
    return heavy;
  }

  static const Heavy& mixed() {
    static const Heavy heavy(2, Heavy::kMixed);
    return heavy;
  }
};
LANEWAY_TEST_ON_DEVICES(Budgeted);

TEST_P(Budgeted, ALargeRequestRunsInPartsIntoAnyOutput) {
  const Runtime own = open(1, 1);
  const Model model = own.load(independent().bytes());
  const Tensors inputs = Heavy::inputs(1, 45);
  const Tensors outputs = model.allocate_outputs(inputs);
  EXPECT_TRUE(independent().is_right(model.run(inputs), inputs));
  EXPECT_EQ(model.submit(inputs, outputs).get()[0].data(), outputs[0].data());
  EXPECT_TRUE(independent().is_right(outputs, inputs));
  EXPECT_EQ(own.stats().split, 2U);
  EXPECT_EQ(own.stats().succeeded, 2U);

  inputs["ids"].values<int64_t>().back() = 1000000;
  EXPECT_TRUE(throws<InvalidInput>([&] { model.run(inputs); }, "index 1000000"));
  EXPECT_TRUE(independent().works(model, 3));
  EXPECT_TRUE(has_held(own));
}

TEST_P(Budgeted, WhatCannotFitIsRefusedWithItsNeedAndTheRestGoesOn) {
  const Runtime own = open(2, 2);
  const Model model = own.load(mixed().bytes());
  const Model exact = own.load(independent().bytes(), {.deterministic = true});
  const Tensors large = Heavy::inputs(1, 20);
  const std::string figures = pages(3) + ", and 4.0 MiB " + pages(2);
  on_threads(4, [&](uint32_t thread) {
    for (uint32_t seed = 0; seed < 5; ++seed) {
      EXPECT_TRUE(mixed().works(model, 3 * (thread + 1), seed));
      EXPECT_TRUE(throws<OutOfMemory>([&] { model.run(large); }, figures));
      EXPECT_TRUE(throws<OutOfMemory>([&] { exact.submit(large).get(); }, figures));
    }
  });
  EXPECT_TRUE(throws<OutOfMemory>([&] { model.warm(large.shapes(), 1); }, figures));
  EXPECT_TRUE(throws<OutOfMemory>([&] { scorer::load(own); }, pages(5) + ", and 4.0 MiB " + pages(2)));
  EXPECT_TRUE(mixed().works(model, 15));
  EXPECT_EQ(own.stats().models, 2U);
  EXPECT_TRUE(has_held(own));
}

TEST_P(Budgeted, BatchesShrinkToWhatFits) {
  const Runtime own = open(2, 0, 1);  // the scorer's weights take one page, which leaves one
  const Model gate = scorer::load(own);
  const Model model = own.load(independent().bytes());
  model.warm(Heavy::inputs(0, 1).shapes(), 16);
  HeldLane held(gate);
  std::vector<std::pair<Tensors, Future>> requests;
  for (uint32_t seed = 0; seed < 18; ++seed) {
    const Tensors inputs = Heavy::inputs(seed, 1);
    requests.emplace_back(inputs, model.submit(inputs));
  }
  held.release();
  for (const auto& [inputs, future] : requests) EXPECT_TRUE(independent().is_right(future.get(), inputs));
  EXPECT_GE(own.stats().batches, 1 + 3U) << "at most 7 rows fit";
  EXPECT_LE(own.stats().batches, 1 + 9U);
  EXPECT_TRUE(has_held(own));
}

TEST_P(Budgeted, DeviceTensorsCountUntilTheyAreReleased) {
  const Runtime own = open(1, 3);
  const Model model = own.load(mixed().bytes());
  const auto allocate = [&](int64_t count) { return own.allocate(Memory::Device, DType::UInt8, {count, kPage}); };
  ASSERT_TRUE(mixed().works(model, 20));
  {
    const Tensor held = allocate(2);  // takes the place of an idle arena
    EXPECT_EQ(own.stats().tensor_bytes, 2 * kPage);
    EXPECT_TRUE(throws<OutOfMemory>([&] { allocate(2); }, pages(2) + ", and 2.0 MiB " + pages(1)));
    EXPECT_THROW(model.run(Heavy::inputs(1, 20)), OutOfMemory);
    EXPECT_TRUE(mixed().works(model, 7));
    const Tensor rest = allocate(1);
    EXPECT_THROW(model.run(Heavy::inputs(1, 1)), OutOfMemory);
    EXPECT_THROW(model.allocate_outputs(Heavy::inputs(1, 1), Memory::Device), OutOfMemory);
  }
  EXPECT_EQ(own.stats().tensor_bytes, 0U);
  EXPECT_TRUE(mixed().works(model, 20));
  EXPECT_TRUE(has_held(own));
}

TEST_P(Budgeted, AQueuedRequestWhoseRoomIsTakenFailsAlone) {
  const Runtime own = open(2, 2, 1);  // three pages, as above
  const Model gate = scorer::load(own);
  const Model model = own.load(mixed().bytes());
  const Tensors small = Heavy::inputs(1, 2);
  HeldLane held(gate);
  const Future before = model.submit(Heavy::inputs(1, 20));
  const Future behind = model.submit(small);
  const Tensor taken = own.allocate(Memory::Device, DType::UInt8, {2, kPage});
  held.release();
  EXPECT_TRUE(throws<OutOfMemory>([&] { before.get(); }, pages(3)));
  EXPECT_TRUE(mixed().is_right(behind.get(), small));
}

TEST_P(Budgeted, TheBudgetCanBeChangedButNotBelowWhatIsHeld) {
  const Runtime own({.device = device()});
  const Model model = own.load(mixed().bytes());
  const uint64_t held = own.stats().weight_bytes + own.stats().reserve_bytes;
  ASSERT_TRUE(mixed().works(model, 40));
  EXPECT_TRUE(throws<OutOfMemory>([&] { own.set_memory_budget(held - 1); }, "too small"));
  EXPECT_EQ(own.stats().memory_budget, 0U);

  own.set_memory_budget(held + kPage);
  EXPECT_LE(own.stats().device_bytes, held + kPage);
  EXPECT_TRUE(mixed().works(model, 7));
  EXPECT_THROW(model.run(Heavy::inputs(1, 8)), OutOfMemory);
  own.set_memory_budget(0);
  EXPECT_TRUE(mixed().works(model, 40));
}

TEST_P(Budgeted, EnqueueTakesItsArenaFromTheBudget) {
  const Runtime own = open(1, 3);
  const Model model = own.load(mixed().bytes());
  const auto enqueue = [&](int64_t rows) {
    const Tensors inputs = Heavy::inputs(1, rows, &own);
    const Tensors outputs = model.allocate_outputs(inputs, Memory::Pinned);
    model.enqueue(nullptr, inputs, outputs).wait();
    return mixed().is_right(outputs, inputs);
  };
  for (int round = 0; round < 2; ++round) {
    EXPECT_TRUE(mixed().works(model, 20));
    EXPECT_TRUE(enqueue(20));
    EXPECT_TRUE(throws<OutOfMemory>([&] { enqueue(30); }, pages(4)));
  }
  EXPECT_TRUE(has_held(own));
}

TEST_P(Budgeted, HoldsAndFailsNothingUnderRandomShapesLoadsAndUnloads) {
  const Runtime own = open(3, 4);
  const Model resident = own.load(independent().bytes());
  const Heavy third(3);
  std::atomic<int> callers_left = 6;
  on_threads(8, [&](uint32_t thread) {
    std::mt19937 random(thread);
    if (thread >= 2) {
      const std::shared_ptr<void> leave(nullptr, [&](void*) { --callers_left; });
      for (int i = 0; i < 25; ++i) EXPECT_TRUE(independent().works(resident, 1 + random() % 40, random()));
      return;
    }
    const Heavy& heavy = thread == 0 ? mixed() : third;
    do {
      const Tensors inputs = Heavy::inputs(random(), 1 + random() % 23);
      const Future outlives_its_model = own.load(heavy.bytes()).submit(inputs);
      const Tensor held = own.allocate(Memory::Device, DType::UInt8, {kPage / 2});
      if (thread == 0) own.trim();
      EXPECT_TRUE(heavy.is_right(outlives_its_model.get(), inputs));
    } while (callers_left > 0);
  });
  EXPECT_EQ(own.stats().models, 1U);
  EXPECT_TRUE(has_held(own));
}

TEST_P(Budgeted, ThreadsThatLoadOneModelAtOnceShareOneCopy) {
  const Runtime own = open(1, 1);
  std::vector<std::optional<Model>> models(6);
  on_threads(models.size(), [&](uint32_t thread) {
    models[thread] = own.load(independent().bytes());
    EXPECT_TRUE(independent().works(*models[thread], 2, thread));
  });
  EXPECT_EQ(own.stats().weight_bytes, Heavy::kWeightBytes);
  models.clear();
  own.trim();
  EXPECT_EQ(own.stats().device_bytes, own.stats().reserve_bytes);
}

}  // namespace
}  // namespace laneway::test
