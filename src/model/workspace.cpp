#include "model/workspace.h"

#include <algorithm>

#include "trace/span.h"

namespace lw::model {
namespace {

class JointTicket final : public Ticket {
 public:
  explicit JointTicket(std::deque<std::shared_ptr<Ticket>> tickets) : tickets_(std::move(tickets)) {}

  bool ready() const override { return tickets_.empty() || tickets_.back()->ready(); }

  void wait() const override {
    // Also after an error, the caller takes the request to have ended.
    std::exception_ptr first_error;
    for (const std::shared_ptr<Ticket>& ticket : tickets_) {
      try {
        ticket->wait();
      } catch (const Error&) {
        if (!first_error) first_error = std::current_exception();
      }
    }
    if (first_error) std::rethrow_exception(first_error);
  }

 private:
  std::deque<std::shared_ptr<Ticket>> tickets_;  // in the stream's order
};

std::byte* address_in(const Tensor& tensor, size_t offset) { return static_cast<std::byte*>(tensor.data) + offset; }

size_t entries_before(const Tensor& tensor, size_t axis) { return element_count(std::span(tensor.shape).first(axis)); }

size_t bytes_after(const Tensor& tensor, size_t axis) {
  return element_count(std::span(tensor.shape).subspan(axis + 1)) * size_of(tensor.dtype);
}

}  // namespace

Workspace::Workspace(const Engine& engine, const std::string& model_name, Allowance::Tenant& tenant,
                     std::optional<void*> callers_stream)
    : engine_(engine), model_name_(model_name), is_busy_(callers_stream.has_value()) {
  if (callers_stream) {
    stream_ = engine.device->open_stream(callers_stream);
  } else {
    lease_.emplace(*engine.allowance, tenant);
  }
}

DeviceStream& Workspace::stream() {
  if (!stream_) stream_ = engine_.device->open_stream();
  return *stream_;
}

Stored Workspace::borrow(const Tensor& tensor) const {
  const bool may_be_written = is_on_callers_stream() && tensor.memory == Memory::Pinned;
  return std::make_shared<Storage>(Storage{.tensor = tensor, .written_in = may_be_written ? round_ : 0});
}

Stored Workspace::watched(Storage storage) {
  const Stored made = std::make_shared<Storage>(std::move(storage));
  if (!made->is_held) return made;
  if (held_.size() == held_.capacity()) std::erase_if(held_, [](const auto& other) { return other.expired(); });
  held_.push_back(made);
  return made;
}

Stored Workspace::allocate_exactly(Memory memory, DType dtype, const Shape& shape) {
  if (memory != Memory::Device) return stored(engine_.device->allocate(memory, dtype, shape), true);
  const Stored made = watched({.tensor = stream().allocate(memory, dtype, shape), .is_ours = true, .is_held = true});
  if (lease_) lease_->hold(stream().device_bytes());
  return made;
}

Stored Workspace::allocate(Memory memory, DType dtype, const Shape& shape) {
  if (memory == Memory::Host || !engine_.device->traits().runs_plans)
    return stored(Tensor::allocate(dtype, shape), true);
  if (memory == Memory::Pinned) return stored(stream().allocate(memory, dtype, shape), true);
  if (!lease_) return allocate_exactly(memory, dtype, shape);
  try {
    if (lease_->try_hold_more(charged_for_tensor(Tensor{dtype, shape}.bytes())))
      return allocate_exactly(memory, dtype, shape);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::OutOfMemory) throw;
    lease_->hold(stream().device_bytes());
  }
  return allocate(Memory::Pinned, dtype, shape);
}

void Workspace::fetch(Storage& storage) {
  const Tensor& tensor = storage.tensor;
  if (tensor.memory != Memory::Device || storage.host_copy) return;
  const Stored landed = allocate(Memory::Pinned, tensor.dtype, tensor.shape);
  copy(*landed, storage);
  storage.host_copy = landed->tensor;
  storage.written_in = landed->written_in;
}

const Tensor& Workspace::on_host(Storage& storage) {
  fetch(storage);
  if (storage.written_in == round_) wait();
  return storage.host_copy ? *storage.host_copy : storage.tensor;
}

void Workspace::keep_on_device(const Stored& storage) {
  if (storage->tensor.memory == Memory::Device) return;
  const Stored raised = allocate(Memory::Device, storage->tensor.dtype, storage->tensor.shape);
  if (!raised->is_held) return;
  copy(*raised, *storage);
  storage->host_copy = std::exchange(storage->tensor, raised->tensor);
  storage->is_held = true;
  held_.push_back(storage);
}

Tensor Workspace::for_stream(Storage& storage) {
  const Tensor& tensor = storage.tensor;
  if (tensor.memory == Memory::Pinned) stream().keep(tensor.owner);
  if (tensor.memory != Memory::Host || tensor.count() == 0) return tensor;
  Stored staged = allocate(Memory::Pinned, tensor.dtype, tensor.shape);
  if (staged->tensor.memory == Memory::Host) staged = allocate_exactly(Memory::Device, tensor.dtype, tensor.shape);
  copy(*staged, storage);
  return staged->tensor;
}

void Workspace::copy(Storage& to, Storage& from, size_t to_offset, size_t from_offset, Copy rows) {
  if (rows.width * rows.height == 0) return;
  const bool is_for_host = to.tensor.memory != Memory::Device && to.written_in != round_;
  const bool is_at_hand = (from.tensor.memory != Memory::Device || from.host_copy) && from.written_in != round_;
  rows.to = address_in(to.tensor, to_offset);
  // The stream would write pageable memory only while the host waits.
  if (is_for_host && (is_at_hand || (to.tensor.memory == Memory::Host && from.tensor.memory != Memory::Device))) {
    rows.from = address_in(on_host(from), from_offset);
    return rows.on_host();
  }
  const bool is_pageable = from.tensor.memory == Memory::Host;
  if (is_pageable && rows.width == from.tensor.bytes() && to.tensor.memory == Memory::Device) {
    stream().upload({.data = rows.to}, from.tensor);
  } else {
    const Tensor source = for_stream(from);
    rows.from = address_in(source, from_offset);
    if (to.tensor.memory == Memory::Pinned) stream().keep(to.tensor.owner);
    stream().copy(rows);
  }
  is_busy_ = true;
  to.host_copy.reset();
  if (to.tensor.memory != Memory::Device) to.written_in = round_;
  if (to.tensor.memory == Memory::Host) wait();
}

void Workspace::copy(Storage& to, Storage& from) { copy(to, from, 0, 0, {.width = from.tensor.bytes()}); }

Stored Workspace::take(const Stored& from, size_t axis, int64_t first, int64_t count) {
  const Tensor whole = from->tensor;
  ensure(first >= 0 && count >= 0 && first + count <= whole.shape.at(axis), "the entries are in range");
  const size_t entry = bytes_after(whole, axis);
  Shape shape = whole.shape;
  shape[axis] = count;
  if (entries_before(whole, axis) == 1 || count == whole.shape[axis]) {
    Storage view = *from;
    for (Tensor* tensor : {&view.tensor, view.host_copy ? &*view.host_copy : nullptr}) {
      if (tensor != nullptr)
        *tensor = {whole.dtype, shape, address_in(*tensor, first * entry), tensor->owner, tensor->memory};
    }
    view.is_ours = view.is_ours && first == 0;
    return watched(std::move(view));
  }
  const Stored taken = allocate(whole.memory, whole.dtype, shape);
  const size_t width = count * entry;
  copy(*taken, *from, 0, first * entry,
       {.width = width, .height = entries_before(whole, axis), .from_pitch = whole.shape[axis] * entry});
  return taken;
}

void Workspace::put(Storage& to, size_t axis, int64_t first, Storage& from) {
  if (from.tensor.count() == 0) return;
  const size_t entry = bytes_after(to.tensor, axis);
  const size_t height = entries_before(to.tensor, axis);
  copy(to, from, first * entry, 0,
       {.width = from.tensor.bytes() / height, .height = height, .to_pitch = to.tensor.shape[axis] * entry});
}

void Workspace::add_work(std::shared_ptr<Ticket> ticket, std::span<const Stored> written) {
  is_busy_ = true;
  for (const Stored& storage : written) {
    if (storage->tensor.memory == Memory::Pinned) storage->written_in = round_;
  }
  if (ticket) tickets_.push_back(std::move(ticket));
}

void Workspace::release() {
  if (!stream_) return;
  stream_->release();
  if (lease_) lease_->hold(stream_->device_bytes());
}

void Workspace::wait() {
  if (!is_busy_) return release();
  if (stream().is_capturing()) {
    fail(ErrorKind::Unsupported,
         "{} must show the host a value, which cannot be done while the stream is being captured; `laneway inspect` "
         "lists its stages",
         model_name_);
  }
  {
    const trace::Span span(trace::Kind::Wait, [&] { return trace::Subject{engine_.device->name(), model_name_}; });
    stream().wait();
  }
  is_busy_ = false;
  ++round_;
  release();
  JointTicket(std::exchange(tickets_, {})).wait();
}

void Workspace::end_round() {
  constexpr size_t kMostStagesAhead = 2;
  constexpr int64_t kMostRoundsBetweenWaits = 1024;
  constexpr size_t kMostIdleBytes = size_t{64} << 20U;
  if (!is_busy_ || stream().is_capturing()) return;
  for (; tickets_.size() > kMostStagesAhead && (lease_ || tickets_.front()->ready()); tickets_.pop_front())
    tickets_.front()->wait();
  if (lease_ && (++loop_rounds_ % kMostRoundsBetweenWaits == 0 || stream().idle_bytes() > kMostIdleBytes)) wait();
}

void Workspace::with_all_the_room(const std::function<void()>& action) {
  for (const std::weak_ptr<Storage>& weak : std::exchange(held_, {})) {
    const Stored storage = weak.lock();
    if (storage) *storage = {.tensor = on_host(*storage), .is_ours = storage->is_ours};
  }
  wait();
  if (lease_) lease_->with_all_the_room(action);
}

void Workspace::while_outside(const std::function<void()>& action) {
  if (lease_) return lease_->while_outside(action);
  action();
}

std::shared_ptr<Ticket> Workspace::close() {
  if (std::shared_ptr<Ticket> end = stream().mark()) tickets_.push_back(std::move(end));
  return std::make_shared<JointTicket>(std::move(tickets_));
}

}  // namespace lw::model
