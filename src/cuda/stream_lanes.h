// What requests on callers' streams borrow. It is apart from the lanes of `run`, so a stalled stream holds up no run.
#pragma once

#include <condition_variable>
#include <deque>
#include <list>

#include "cuda/device_memory.h"

namespace lw::cuda {

// Where a request's status lands on the host, and the event that says it has.
struct Completion {
  plan::Status* status = nullptr;
  Event done;
};

// Safe from any thread, inside a Gpu::Scope.
class StreamLanes final : public Reclaimer, public std::enable_shared_from_this<StreamLanes> {
 public:
  StreamLanes(const Gpu& gpu, std::shared_ptr<Budget> budget) : gpu_(gpu), budget_(std::move(budget)) {}
  StreamLanes(const StreamLanes&) = delete;
  StreamLanes& operator=(const StreamLanes&) = delete;

  // Lends `enqueue` an arena of at least `bytes` for the work that it puts on `stream`. Events order an arena's uses,
  // so this waits for the GPU only where the budget is full. Throws OutOfMemory, naming `what`.
  void with_arena(CUstream stream, size_t bytes, const std::function<std::string()>& what,
                  const std::function<void(const std::shared_ptr<Arena>&)>& enqueue);

  // Those that there are, which is at least one.
  std::vector<std::shared_ptr<Arena>> arenas();

  // Gives back the arenas whose work has ended, and says whether any still has work. Neither needs a scope.
  bool trim();
  bool reclaim(const Attempt& attempt) override;

  // It is used again once it has been released and its event has passed.
  std::shared_ptr<Completion> take_completion();

  // Waits for all that has been enqueued.
  void drain() noexcept;

 private:
  using StreamId = unsigned long long;  // unlike a handle, it is never reused, nor shared by threads' default streams

  struct StreamLane {
    std::shared_ptr<Arena> arena;
    Event done;
    std::optional<StreamId> last_stream;
    int64_t last_use = 0;
    size_t bytes = 0;  // the arena's, which only its borrower may read
    bool is_lent = false;
  };

  // These need `mutex_`.
  StreamLane* choose_lane(StreamId stream, size_t bytes);
  StreamLane& add_lane();

  const Gpu& gpu_;
  const std::shared_ptr<Budget> budget_;
  std::mutex mutex_;  // guards all below
  std::condition_variable lane_returned_;
  std::deque<StreamLane> lanes_;
  int64_t clock_ = 0;
  int reclaimers_ = 0;
  std::vector<PinnedMemory> status_blocks_;
  std::list<Completion> lent_;
  std::list<Completion> released_;
};

}  // namespace lw::cuda
