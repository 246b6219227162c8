#include "device/page_store.h"

#include <shared_mutex>

namespace lw {

PageStore::Page::Page(std::shared_ptr<PageStore> store, Tensor tensor)
    : dtype(tensor.dtype), shape(tensor.shape), store_(std::move(store)), tensor_(std::move(tensor)) {}

PageStore::Page::~Page() {
  const std::lock_guard lock(store_->mutex_);
  store_->unmark_movable(*this);
}

PageStore::Lease::~Lease() {
  stream_.reset();
  const std::lock_guard lock(store_.mutex_);
  for (const std::shared_ptr<Page>& page : pages_) {
    if (--page->leases_ == 0) store_.mark_movable(*page);
  }
}

std::shared_ptr<PageStore::Page> PageStore::Lease::adopt(Tensor tensor) {
  const std::shared_ptr<Page>& page =
      pages_.emplace_back(std::make_shared<Page>(store_.shared_from_this(), std::move(tensor)));
  page->leases_ = 1;
  return page;
}

std::shared_ptr<PageStore::Page> PageStore::Lease::allocate(DType dtype, const Shape& shape) {
  return adopt(device().allocate(Memory::Device, dtype, shape));
}

Tensor PageStore::Lease::tensor_of(const std::shared_ptr<Page>& page) {
  pages_.push_back(page);
  std::unique_lock lock(store_.mutex_);
  ++page->leases_;
  store_.unmark_movable(*page);
  Tensor found = page->tensor_;
  if (found.memory == Memory::Device || !device().traits().keeps_budget) return found;
  lock.unlock();
  const Tensor back = device().allocate(Memory::Device, found.dtype, found.shape);
  copy({back.data, found.data, found.bytes()});
  wait();
  lock.lock();
  // A fork may have brought it back meanwhile.
  if (page->tensor_.memory != Memory::Device) page->tensor_ = back;
  return page->tensor_;
}

void PageStore::Lease::copy(const Copy& copy) {
  if (!stream_) stream_ = device().open_stream();
  stream_->copy(copy);
}

void PageStore::Lease::wait() {
  if (stream_) stream_->wait();
}

std::shared_ptr<PageStore> PageStore::create(std::shared_ptr<Device> device) {
  std::shared_ptr<PageStore> store(new PageStore(std::move(device)));
  store->device_->budget()->add_reclaimer(store);
  return store;
}

void PageStore::with_lease(const std::function<void(Lease&)>& action) {
  try {
    const std::shared_lock among_others(leases_);
    Lease lease(*this);
    return action(lease);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::OutOfMemory) throw;
  }
  const std::lock_guard in_turn(one_alone_);
  const std::lock_guard alone(leases_);
  Lease lease(*this);
  action(lease);
}

void PageStore::mark_movable(Page& page) noexcept {
  if (page.tensor_.memory != Memory::Device) return;
  movable_.splice(movable_.end(), page.own_node_);
  device_->budget()->set_movable(Use::Tensors, movable_bytes_ += charged_for_tensor(page.tensor_.bytes()));
}

void PageStore::unmark_movable(Page& page) noexcept {
  if (!page.own_node_.empty()) return;
  page.own_node_.splice(page.own_node_.end(), movable_, page.node_);
  device_->budget()->set_movable(Use::Tensors, movable_bytes_ -= charged_for_tensor(page.tensor_.bytes()));
}

bool PageStore::move_one_to_host() {
  const std::lock_guard lock(mutex_);
  if (movable_.empty()) return false;
  Page& page = *movable_.front();
  Tensor on_host = Tensor::allocate(page.dtype, page.shape);
  const std::unique_ptr<DeviceStream> stream = device_->open_stream();
  stream->copy({on_host.data, page.tensor_.data, on_host.bytes()});
  stream->wait();
  unmark_movable(page);
  page.tensor_ = std::move(on_host);
  return true;
}

bool PageStore::reclaim(const Attempt& attempt) {
  while (move_one_to_host()) {
    device_->free_idle_tensors();
    if (attempt()) return true;
  }
  return false;
}

}  // namespace lw
