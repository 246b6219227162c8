#include "device/tensor_pool.h"

#include <algorithm>
#include <bit>

namespace lw {
namespace {

// Sizes that never recur would otherwise pile up where there is no budget.
size_t most_idle(size_t most_held) { return 4 * most_held + (size_t{256} << 20U); }

}  // namespace

std::shared_ptr<TensorPool> TensorPool::create(std::shared_ptr<Budget> budget, Allocate allocate) {
  std::shared_ptr<TensorPool> pool(new TensorPool(std::move(budget), std::move(allocate)));
  pool->budget_->add_reclaimer(pool);
  return pool;
}

TensorPool::Block TensorPool::take(size_t bytes, const std::function<std::string()>& what) {
  const size_t size = charged_for_tensor(has_many_sizes_ ? std::bit_ceil(bytes) : bytes);
  const auto block = std::make_shared<Blocks::node_type>(take_idle(size));
  if (block->empty()) *block = take_new(size, what);
  // A tensor may outlive its runtime, and then frees its own memory.
  return {block->mapped().memory.get(), [pool = weak_from_this(), block](std::byte* /*memory*/) {
            Blocks::node_type released = std::move(*block);
            if (const std::shared_ptr<TensorPool> alive = pool.lock()) alive->give_back(std::move(released));
          }};
}

TensorPool::Blocks::node_type TensorPool::take_idle(size_t size) {
  const std::lock_guard lock(mutex_);
  Blocks::node_type block = idle_.extract(size);
  if (block.empty()) return block;
  idle_bytes_ -= size;
  block.mapped().charge.relabel(Use::Tensors);
  return block;
}

TensorPool::Blocks::node_type TensorPool::take_new(size_t size, const std::function<std::string()>& what) {
  const size_t held = budget_->figures().of(Use::Tensors) + size;
  std::unique_lock lock(mutex_);
  most_held_ = std::max(most_held_, held);
  const bool keeps_too_much = idle_bytes_ > most_idle(most_held_);
  lock.unlock();
  if (keeps_too_much) {
    trim();
    has_many_sizes_ = budget_->room() == SIZE_MAX;
  }

  Blocks made;
  const auto attempt = [&] {
    std::optional<Charge> charge = budget_->try_charge(Use::Tensors, size);
    Block memory = charge ? allocate_(size) : nullptr;
    if (charge && memory) made.emplace(size, Charged{*std::move(charge), std::move(memory)});
    return !made.empty();
  };
  budget_->obtain(Use::Tensors, size, attempt, what);
  return made.extract(size);
}

void TensorPool::give_back(Blocks::node_type block) {
  const std::lock_guard lock(mutex_);
  block.mapped().charge.relabel(Use::Arenas);
  idle_bytes_ += block.key();
  idle_.insert(std::move(block));
}

void TensorPool::trim() {
  Blocks freed;  // after the lock is released
  const std::lock_guard lock(mutex_);
  freed.swap(idle_);
  idle_bytes_ = 0;
}

bool TensorPool::reclaim(const Attempt& attempt) {
  has_many_sizes_ = false;  // memory is short after all
  trim();
  return attempt();
}

}  // namespace lw
