#include "streams.h"

#include <nanobind/stl/vector.h>

#include <algorithm>
#include <deque>
#include <map>
#include <thread>
#include <utility>

namespace lw::python {
namespace {

bool has_passed(const Ticket& end) { return laneway_ticket_ready(end.get()) != 0; }

// It polls, since a signal does not interrupt the driver's own waits.
template <typename IsDone>
void poll_until(const IsDone& is_done) {
  using namespace std::chrono_literals;
  check_process();
  Interruption interruption;
  {
    const WithoutGil unlocked;
    const Clock::time_point start = Clock::now();
    do {
      if (is_done()) return;
      const Clock::duration waited = Clock::now() - start;
      if (waited > 2ms) {
        std::this_thread::sleep_for(std::min<Clock::duration>(waited / 16, 5ms));
      } else if (waited > 200us) {
        std::this_thread::yield();
      }
    } while (Interruption::has_come(&interruption) == 0);
  }
  interruption.rethrow();
  raise(LANEWAY_CANCELLED, "Python is shutting down");
}

laneway_status try_mark(Stream stream, Ticket& end) {
  laneway_ticket* ticket = nullptr;
  const laneway_status status = laneway_stream_mark(stream.gpu, stream.handle(), &ticket);
  if (status == LANEWAY_OK) end = TicketHandle(ticket);
  return status;
}

struct Held {
  // A stream under capture is marked once that is over. After any other failure, nothing is at work on it.
  bool is_marked(Stream stream) { return end || try_mark(stream, end) != LANEWAY_UNSUPPORTED; }

  std::shared_ptr<void> memory;
  std::shared_ptr<Enqueued> request;
  size_t pooled = 0;
  Ticket end;
};

struct Backlog {
  std::deque<Held> queue;
  size_t pooled = 0;
};

// One for each stream, so that a stalled one keeps only its own memory. Never destroyed: it holds Python's objects.
auto& backlogs = *new std::map<Stream, Backlog>;

}  // namespace

Ticket mark(Stream stream) {
  check_process();
  Ticket end;
  if (const laneway_status status = try_mark(stream, end); status != LANEWAY_UNSUPPORTED) check(status);
  return end;
}

PrivateStream::PrivateStream(int ordinal) : Stream{ordinal} {
  void* lent = nullptr;
  call([&] { return laneway_stream_acquire(gpu, &lent); });
  number = reinterpret_cast<uintptr_t>(lent);
}

void Prerequisites::add(Ticket end) {
  if (!has_passed(end)) unfinished.push_back(std::move(end));
}

bool Prerequisites::try_add(Stream producer) {
  if (producer.number == stream || producer == latest) return true;
  Ticket end = mark(producer);
  if (!end) return false;
  latest = producer;
  add(std::move(end));
  return true;
}

void Prerequisites::add(Stream producer) {
  if (try_add(producer)) return;
  raise(LANEWAY_INVALID_INPUT,
        "while a stream is being captured, a request must name it as `stream`, and every tensor must be on the GPU or "
        "pinned");
}

void Prerequisites::wait() const {
  if (!unfinished.empty()) poll_until([&] { return std::ranges::all_of(unfinished, has_passed); });
}

void Prerequisites::order_before(Stream follower) const {
  for (const Ticket& end : unfinished) check(laneway_stream_follow(follower.gpu, follower.handle(), end.get()));
}

void Enqueued::wait() {
  is_watched_ = true;
  if (request_) read_outcome();
  release_finished();
  if (status_ != LANEWAY_OK) raise(status_, message_);
}

void Enqueued::retire() {
  if (is_watched_) return;
  read_outcome();
  if (status_ == LANEWAY_OK || is_watched_) return;
  if (PyErr_WarnFormat(PyExc_RuntimeWarning, 1, "an earlier request on a stream failed: %s", message_.c_str()) != 0)
    throw nb::python_error();
}

// A captured request has a new outcome after each launch of its graph.
void Enqueued::read_outcome() {
  const Ticket request = request_;
  laneway_status status = LANEWAY_OK;
  poll_until([&] {
    if (!has_passed(end_)) return false;
    status = laneway_ticket_wait(request.get());
    return true;
  });
  status_ = status;
  if (status != LANEWAY_OK) message_ = laneway_last_error();
  if (end_) request_.reset();
}

void hold_behind(Stream stream, std::shared_ptr<void> memory, std::shared_ptr<Enqueued> request, size_t pooled) {
  if (is_forked()) return;
  Ticket end = request ? request->end() : nullptr;
  Backlog& backlog = backlogs[stream];
  backlog.queue.emplace_back(Held{std::move(memory), std::move(request), pooled, std::move(end)}).is_marked(stream);
  backlog.pooled += pooled;
}

void release_finished() {
  if (backlogs.empty() || is_forked()) return;
  // Letting go runs Python's code, which may come back here.
  std::vector<Held> finished;
  for (auto& [stream, backlog] : backlogs) {
    std::deque<Held>& queue = backlog.queue;
    for (; !queue.empty() && queue.front().is_marked(stream) && has_passed(queue.front().end); queue.pop_front())
      backlog.pooled -= finished.emplace_back(std::move(queue.front())).pooled;
  }
  std::erase_if(backlogs, [](const auto& entry) { return entry.second.queue.empty(); });
  for (const Held& held : finished) {
    if (held.request) held.request->retire();
  }
}

bool wait_for_release() {
  std::vector<Ticket> ends;
  for (const auto& [stream, backlog] : backlogs) {
    if (const Ticket& end = backlog.queue.front().end) ends.push_back(end);
  }
  if (ends.empty() || is_forked()) return false;
  poll_until([&] { return std::ranges::any_of(ends, has_passed); });
  release_finished();
  return true;
}

void wait_for_room(Stream stream) {
  constexpr size_t kMostBytesAhead = size_t{256} << 20U;
  constexpr size_t kLeastRequestsAhead = 2;
  for (auto found = backlogs.find(stream); found != backlogs.end(); found = backlogs.find(stream)) {
    const auto& [queue, pooled] = found->second;
    const Ticket oldest = queue.front().end;
    if (pooled <= kMostBytesAhead || queue.size() <= kLeastRequestsAhead || !oldest) return;
    poll_until([&] { return has_passed(oldest); });
    release_finished();
  }
}

void bind_streams(nb::module_& module) {
  module.def("wait_for_streams", [](int gpu, const std::vector<uintptr_t>& streams) {
    Prerequisites work;
    for (const uintptr_t stream : streams) work.add(Stream{gpu, stream});
    work.wait();
  });
}

}  // namespace lw::python
