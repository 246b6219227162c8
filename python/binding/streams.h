// Waiting for streams, and keeping what their work uses. All of it needs the GIL, and gives that up while it waits.
#pragma once

#include <optional>
#include <vector>

#include "boundary.h"

namespace lw::python {

// In place of a GPU's number.
constexpr int kHost = -1;

struct Stream {
  static constexpr uintptr_t kLegacy = 1;
  static constexpr uintptr_t kPerThread = 2;

  int gpu = kHost;
  uintptr_t number = kLegacy;

  void* handle() const { return reinterpret_cast<void*>(number); }
  auto operator<=>(const Stream&) const = default;
};

// Shared, so that a thread can wait for one that another lets go of meanwhile.
using Ticket = std::shared_ptr<laneway_ticket>;

// The stream's present end. Null while it is being captured.
Ticket mark(Stream stream);

// One for each use, so that a stalled producer holds up only those who need it.
struct PrivateStream : Stream {
  explicit PrivateStream(int ordinal);
  PrivateStream(const PrivateStream&) = delete;
  PrivateStream& operator=(const PrivateStream&) = delete;
  ~PrivateStream() { laneway_stream_release(gpu, handle()); }
};

// The work that must end before some other starts.
struct Prerequisites {
  void add(Ticket end);

  // The work that it has now. False if it is being captured.
  bool try_add(Stream producer);
  void add(Stream producer);

  // Ctrl-C interrupts it.
  void wait() const;
  void order_before(Stream follower) const;

  std::optional<uintptr_t> stream;  // that the other work goes on, whose own needs no ordering
  std::optional<Stream> latest;     // that has been added, and has had no work since
  std::vector<Ticket> unfinished;
};

// A request that has been put on a stream.
class Enqueued {
 public:
  Enqueued(Ticket request, Ticket end) : request_(std::move(request)), end_(std::move(end)) {}

  // Null for a captured request.
  const Ticket& end() const { return end_; }

  // Raises its error.
  void wait();

  // Once it has ended. Warns of an error that nobody has asked about, since the outputs are then wrong.
  void retire();

 private:
  void read_outcome();

  Ticket request_;  // until the outcome has been read: it keeps all the outputs
  Ticket end_;
  laneway_status status_ = LANEWAY_OK;
  std::string message_;
  bool is_watched_ = false;
};

// Keeps `memory` until the stream has got through `request`, or else through the work that it has now. `pooled` is how
// many of its bytes are Laneway's. Safe in a destructor.
void hold_behind(Stream stream, std::shared_ptr<void> memory, std::shared_ptr<Enqueued> request = nullptr,
                 size_t pooled = 0);

// Lets go of what is held for work that has ended.
void release_finished();

// Waits until something has been let go of. False if nothing is held.
bool wait_for_release();

// A caller who enqueues faster than the GPU works would otherwise allocate outputs without end.
void wait_for_room(Stream stream);

void bind_streams(nb::module_& module);

}  // namespace lw::python
