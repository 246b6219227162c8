// What requests on callers' streams borrow. It is apart from the lanes of `run`, so a stalled stream holds up no run.
#pragma once

#include <condition_variable>
#include <deque>

#include "cuda/resources.h"

namespace lw::cuda {

// Where a request's status lands on the host, and the event that says it has.
struct Receipt {
  plan::Status* status = nullptr;
  Event done;
};

// Safe from any thread, inside a Gpu::Scope.
class StreamLanes : public std::enable_shared_from_this<StreamLanes> {
 public:
  explicit StreamLanes(const Gpu& gpu) : gpu_(gpu) {}
  StreamLanes(const StreamLanes&) = delete;
  StreamLanes& operator=(const StreamLanes&) = delete;

  // Lends `enqueue` an arena for the work that it puts on `stream`. Events order an arena's uses, so this does not
  // wait for the GPU.
  void with_arena(CUstream stream, const std::function<void(const std::shared_ptr<Arena>&)>& enqueue);

  // It is used again once it has been released and its event has passed.
  std::shared_ptr<Receipt> take_receipt();

  // Waits for all that has been enqueued.
  void drain();

 private:
  struct StreamLane {
    std::shared_ptr<Arena> arena;
    Event done;
    const void* last_stream = nullptr;
    int64_t last_use = 0;
    bool is_lent = false;
  };

  StreamLane* choose_lane(const void* stream);

  const Gpu& gpu_;
  std::mutex mutex_;  // guards all below
  std::condition_variable lane_returned_;
  std::deque<StreamLane> lanes_;
  int64_t clock_ = 0;
  std::vector<PinnedMemory> status_blocks_;
  std::deque<Receipt> receipts_;
  std::deque<Receipt*> released_;
};

}  // namespace lw::cuda
