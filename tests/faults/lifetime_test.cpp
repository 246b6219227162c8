#include <algorithm>
#include <array>

#include "api/gpu.h"
#include "faults/checks.h"

namespace laneway::test {
namespace {

using GpuLifetimes = GpuTest;

TEST_F(GpuLifetimes, AnyOrderOfDestructionWithWorkInFlightLeavesNoHandle) {
  enum Part : uint8_t { kRuntime, kModel, kTensors, kFutures, kTickets };
  constexpr int64_t kOrders = 120;
  std::array order{kRuntime, kModel, kTensors, kFutures, kTickets};
  const Tensors given = scorer::inputs(1);
  const Tensors enqueued = clone(given, Memory::Device);
  const Stream stream;
  const auto handles = live_handles();

  for (int64_t i = 0; i < kOrders; ++i, std::ranges::next_permutation(order)) {
    if (i % stride_over(kOrders) != 0) continue;
    const HangWatch watch;
    std::optional<Runtime> own(std::in_place, RuntimeOptions{.device = "cuda", .pinned_budget = 4_MiB});
    std::optional<Model> model = scorer::load(*own);
    const Tensors results = model->allocate_outputs(given, Memory::Pinned);
    Tensors on_device = model->allocate_outputs(given, Memory::Device);
    Tensors pinned = model->allocate_outputs(given, Memory::Pinned);
    std::vector<Future> futures;
    std::vector<Ticket> tickets;
    for (const Tensors& outputs : {on_device, pinned, Tensors()}) futures.push_back(model->submit(given, outputs));
    while (tickets.size() < 5) tickets.push_back(model->enqueue(stream.get(), enqueued, results));

    for (const Part part : order) {
      const bool is_last = part == order.back();
      if (part == kFutures && is_last) {
        EXPECT_TRUE(is_right_here("cuda", futures.back().get(), given));
      }
      if (part == kTickets && is_last) tickets.back().wait();
      if (part == kRuntime) own.reset();
      if (part == kModel) model.reset();
      if (part == kTensors) on_device = pinned = {};
      if (part == kFutures) futures.clear();
      if (part == kTickets) tickets.clear();
    }
    synchronize(stream.get());
    EXPECT_TRUE(is_right_here("cuda", results, given));
  }
  EXPECT_EQ(live_handles(), handles);
}

}  // namespace
}  // namespace laneway::test
