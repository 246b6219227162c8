// What the request path tells about its time. It goes to the recordings that are open, and to Nsight by NVTX.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <new>
#include <string>

namespace lw::trace {

using Time = std::chrono::steady_clock::time_point;

enum class Kind : uint8_t { Queue, MemoryWait, Batch, Stage, CopyIn, Compute, CopyOut, Fallback, Wait, Enqueue };

const char* name_of(Kind kind);

// Whether more callers would have made a batch more efficient and, if they could not have, why.
enum class Fill : uint8_t { Enough, Sparse, CappedByBudget, SplitByBudget };

struct Subject {
  std::string device;
  std::string model;
  std::string detail;
  const void* lane = nullptr;  // this and the rest are a batch's
  size_t requests = 0;
  int64_t rows = 0;
  Fill fill = Fill::Enough;
};

// How many recordings and tools there are.
inline constinit std::atomic<int> listeners = 0;

inline bool is_on() { return listeners.load(std::memory_order_relaxed) != 0; }

// From its making to its end. While nobody listens, it costs one relaxed load. Those of a thread end in reverse order,
// but for the time in a queue, which any thread may end.
class Span {
 public:
  enum class Timed : uint8_t { Here, OnTheGpu };

  Span() = default;

  // `describe` gives the Subject, and is called only if somebody listens.
  template <typename Describe>
  Span(Kind kind, const Describe& describe) {
    if (!is_on()) return;
    try {
      open_.reset(begin(kind, describe()));
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the request goes on without it
    }
  }

  // A part of the batch that this thread is running. One that is timed on the GPU is only an NVTX range, from which
  // Nsight finds the work that was issued in it.
  static Span of_batch(Kind kind, Timed timed = Timed::Here) {
    Span span;
    if (is_on()) span.open_.reset(begin_part(kind, timed));
    return span;
  }

  void end() { open_.reset(); }

  // A part of this thread's batch, as the GPU timed it.
  static void add_gpu_part(Kind kind, Time start, Time end) noexcept;

 private:
  struct Open;
  struct Finish {
    void operator()(Open* open) const noexcept;
  };

  static Open* begin(Kind kind, Subject subject);
  static Open* begin_part(Kind kind, Timed timed) noexcept;

  std::unique_ptr<Open, Finish> open_;
};

}  // namespace lw::trace
