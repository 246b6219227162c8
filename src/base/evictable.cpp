#include "base/evictable.h"

#include "base/digest.h"
#include "base/file_reader.h"

namespace lw {
namespace {

// The deleter of a wrapped tensor's owner, where `of` finds the state.
struct EvictableOwner {
  std::shared_ptr<Evictable> state;
  void operator()(const void* /*elements*/) { state.reset(); }
};

std::span<std::byte> elements_of(const Tensor& tensor) {
  return {static_cast<std::byte*>(tensor.data), tensor.bytes()};
}

}  // namespace

Tensor Evictable::wrap(Tensor tensor) {
  tensor.owner = {tensor.data, EvictableOwner{std::make_shared<Evictable>(tensor)}};
  return tensor;
}

std::shared_ptr<Evictable> Evictable::of(const Tensor& tensor) {
  const auto* owner = std::get_deleter<EvictableOwner>(tensor.owner);
  return owner != nullptr ? owner->state : nullptr;
}

bool Evictable::can_restore() const {
  const std::lock_guard lock(mutex_);
  return restore_ != nullptr;
}

void Evictable::set_restore(Restore restore) {
  const std::lock_guard lock(mutex_);
  if (!restore_) restore_ = std::move(restore);
}

void Evictable::evict() {
  const std::lock_guard lock(mutex_);
  if (!restore_ || is_evicted_ || readers_ > 0) return;
  known_digest();
  discard_pages(elements_of(tensor_));
  is_evicted_ = true;
}

void Evictable::discard() const {
  if (readers_ == 0) discard_pages(elements_of(tensor_));
}

const std::string& Evictable::known_digest() {
  if (digest_.empty()) digest_ = digest(elements_of(tensor_));
  return digest_;
}

Tensor resident(const Tensor& tensor) {
  const std::shared_ptr<Evictable> state = Evictable::of(tensor);
  if (!state) return tensor;
  Tensor held = tensor;
  const std::lock_guard lock(state->mutex_);
  if (state->is_evicted_) {
    state->restore_(elements_of(state->tensor_).data());
    ensure(digest(elements_of(state->tensor_)) == state->digest_, "a constant is restored bit for bit");
    state->is_evicted_ = false;
  }
  ++state->readers_;
  held.owner = {tensor.data, [state](const void*) { --state->readers_; }};
  return held;
}

std::string digest_of(const Tensor& tensor) {
  const std::shared_ptr<Evictable> state = Evictable::of(tensor);
  if (!state || tensor.bytes() != state->tensor_.bytes()) return digest(elements_of(resident(tensor)));
  const std::lock_guard lock(state->mutex_);
  return state->known_digest();
}

}  // namespace lw
