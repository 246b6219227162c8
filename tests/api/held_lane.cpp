#include "api/held_lane.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <functional>
#include <thread>

#include "api/scorer.h"

namespace laneway::test {
namespace {

const auto kPageBytes = static_cast<size_t>(sysconf(_SC_PAGESIZE));
void* const page = mmap(nullptr, kPageBytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

std::atomic<bool> has_arrived;
std::atomic<bool> is_open;

void wait_at_the_page(int /*signal*/) {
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
  struct sigaction waiting {};
  struct sigaction usual {};
  waiting.sa_handler = wait_at_the_page;
  sigaction(SIGSEGV, &waiting, &usual);
  mprotect(page, kPageBytes, PROT_READ);
  request_ = scorer.submit(scorer::inputs(0), {{"scores", Tensor::wrap(page, DType::Float32, {3, scorer::kClasses})}});
  wait_until([&] { return has_arrived || request_->wait_for({}); }, "the request to hold a lane did not start");
  sigaction(SIGSEGV, &usual, nullptr);
  if (!has_arrived) request_->get();  // throws what ended it
}

void HeldLane::release() {
  if (!request_) return;
  mprotect(page, kPageBytes, PROT_READ | PROT_WRITE);
  is_open = true;
  is_open.notify_all();
  EXPECT_NO_THROW(EXPECT_TRUE(scorer::is_right(request_->get(), scorer::inputs(0))));
  request_.reset();
}

void wait_until_queued(const Runtime& runtime, uint64_t count) {
  wait_until([&] { return runtime.stats().queued == count; }, "the requests did not reach the queue");
}

}  // namespace laneway::test
