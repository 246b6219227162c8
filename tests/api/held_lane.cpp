#include "api/held_lane.h"

#include <atomic>
#include <functional>
#include <thread>

#include "api/scorer.h"
#include "support/system.h"

namespace laneway::test {
namespace {

std::atomic<bool> has_arrived;
std::atomic<bool> is_open;

void wait_at_the_page() {
  has_arrived = true;
  is_open.wait(false);
}

void wait_until(const std::function<bool()>& condition, const char* complaint) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error(complaint);
    std::this_thread::yield();
  }
}

}  // namespace

HeldLane::HeldLane(const Model& scorer) {
  has_arrived = is_open = false;
  handle_memory_faults(wait_at_the_page);
  set_trap_page_writable(false);
  request_ =
      scorer.submit(scorer::inputs(0), {{"scores", Tensor::wrap(trap_page(), DType::Float32, {3, scorer::kClasses})}});
  wait_until([&] { return has_arrived || request_->wait_for({}); }, "the request to hold a lane did not start");
  handle_memory_faults(nullptr);
  if (!has_arrived) request_->get();  // throws what ended it
}

void HeldLane::release() {
  if (!request_) return;
  set_trap_page_writable(true);
  is_open = true;
  is_open.notify_all();
  EXPECT_NO_THROW(EXPECT_TRUE(scorer::is_right(request_->get(), scorer::inputs(0))));
  request_.reset();
}

void wait_until_queued(const Runtime& runtime, uint64_t count) {
  wait_until([&] { return runtime.stats().queued == count; }, "the requests did not reach the queue");
}

}  // namespace laneway::test
