// Times the copies and the compute of a lane's batches on the GPU, while somebody listens.
#pragma once

#include <array>

#include "cuda/resources.h"
#include "trace/span.h"

namespace lw::cuda {

// It needs a Gpu::Scope. If the driver refuses an event, the batch goes on untimed.
class LaneTimer {
 public:
  // One batch, from when its copies up begin. The stream is idle then.
  class Run {
   public:
    Run(LaneTimer& timer, CUstream stream) : timer_(timer), stream_(stream), is_traced_(trace::is_on()) { next(); }

    // After issuing each of the copies up, the compute and the copies down.
    void next() {
      if (is_traced_) mark();
    }

    // Once the stream is idle again.
    void finish() {
      if (is_timed_) timer_.report(issued_);
    }

   private:
    void mark() noexcept;

    LaneTimer& timer_;
    CUstream stream_;
    bool is_traced_;
    bool is_timed_ = false;  // Nsight times the GPU itself, so only a recording needs events
    size_t marks_ = 0;
    trace::Time issued_;
    trace::Span part_;
  };

  explicit LaneTimer(const Gpu& gpu) : gpu_(gpu) {}

 private:
  static constexpr std::array kParts{trace::Kind::CopyIn, trace::Kind::Compute, trace::Kind::CopyOut};

  bool record(Event& event, CUstream stream) const noexcept;
  void report(trace::Time issued) noexcept;

  const Gpu& gpu_;
  std::array<Event, kParts.size() + 1> marks_;  // made when they are first needed
  Event previous_;                              // the last mark of the batch before,
  trace::Time previous_time_;                   // and when the GPU reached it
};

}  // namespace lw::cuda
