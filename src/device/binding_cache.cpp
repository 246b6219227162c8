#include "device/binding_cache.h"

#include "base/spin.h"

namespace lw {

std::shared_ptr<const plan::Binding> BindingCache::bind(const plan::Plan& plan, const plan::Sizes& sizes) {
  constexpr size_t kMostBindings = 1024;
  {
    const auto lock = lock_eagerly(mutex_);
    if (const auto found = by_sizes_.find(sizes); found != by_sizes_.end()) {
      recent_.splice(recent_.begin(), recent_, found->second);
      return recent_.front();
    }
  }
  auto binding = std::make_shared<const plan::Binding>(plan::bind(plan, sizes));
  const std::lock_guard lock(mutex_);
  if (by_sizes_.contains(sizes)) return binding;
  recent_.push_front(binding);
  by_sizes_[sizes] = recent_.begin();
  if (recent_.size() > kMostBindings) {
    by_sizes_.erase(recent_.back()->sizes);
    recent_.pop_back();
  }
  return binding;
}

}  // namespace lw
