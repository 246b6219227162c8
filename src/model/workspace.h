#pragma once

#include <deque>

#include "device/stream.h"
#include "model/engine.h"
#include "model/value.h"

namespace lw::model {

// One request's tensors between its stages, and the stream that orders the work on them. The host waits for the stream
// only when it asks for a value. It belongs to one thread, and holds no lane.
class Workspace {
 public:
  // On a stream of ours, once the allowance lets the request start, or on the caller's.
  Workspace(const Engine& engine, const std::string& model_name, Allowance::Tenant& tenant,
            std::optional<void*> callers_stream);

  bool is_on_callers_stream() const { return !lease_; }
  bool is_alone() const { return !lease_ || lease_->is_alone(); }
  bool is_busy() const { return is_busy_; }
  DeviceStream& stream();

  // The caller's tensor, which its stream may still be writing.
  Stored borrow(const Tensor& tensor) const;

  // In `memory` if there is room, and else on the host.
  Stored allocate(Memory memory, DType dtype, const Shape& shape);

  // In `memory`, or else it throws OutOfMemory.
  Stored allocate_exactly(Memory memory, DType dtype, const Shape& shape);

  // Starts to bring the elements to the host, so that several values can share one wait.
  void fetch(Storage& storage);
  const Tensor& on_host(Storage& storage);

  // Moves a host tensor up, if there is room.
  void keep_on_device(const Stored& storage);

  // In memory that work on the stream can read.
  Tensor for_stream(Storage& storage);

  // `count` entries along `axis`, from `first` on. It shares their memory where they lie together.
  Stored take(const Stored& from, size_t axis, int64_t first, int64_t count);

  // Writes `from` over as many entries along `axis`, from `first` on. Only their numbers of bytes must agree.
  void put(Storage& to, size_t axis, int64_t first, Storage& from);
  void copy(Storage& to, Storage& from);

  // Notes work that has been put on the stream, and the tensors that it writes. The ticket may be null.
  void add_work(std::shared_ptr<Ticket> ticket, std::span<const Stored> written);

  // Waits for the stream if it is busy, and throws the error of any work on it.
  void wait();

  // Keeps the host from running far ahead of the device, and with it the memory that a loop holds.
  void end_round();

  // Moves all that it holds to the host, and calls `action` when other requests have let go as well.
  void with_all_the_room(const std::function<void()>& action);
  void while_outside(const std::function<void()>& action);

  // For all that is on the caller's stream.
  std::shared_ptr<Ticket> close();

 private:
  void copy(Storage& to, Storage& from, size_t to_offset, size_t from_offset, Copy rows);
  Stored watched(Storage storage);
  void release();

  const Engine& engine_;
  const std::string& model_name_;
  std::optional<Allowance::Lease> lease_;  // before the stream, so that it ends when the memory is free
  std::unique_ptr<DeviceStream> stream_;   // opened when it is first needed
  std::deque<std::shared_ptr<Ticket>> tickets_;
  std::vector<std::weak_ptr<Storage>> held_;
  uint64_t round_ = 1;  // of the stream: each wait begins another
  int64_t loop_rounds_ = 0;
  bool is_busy_ = false;
};

}  // namespace lw::model
