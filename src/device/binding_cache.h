#pragma once

#include <list>
#include <map>
#include <mutex>

#include "plan/binding.h"

namespace lw {

// The bindings of one plan's latest shapes. Safe from any thread.
class BindingCache {
 public:
  std::shared_ptr<const plan::Binding> bind(const plan::Plan& plan, const plan::Sizes& sizes);

 private:
  using Recent = std::list<std::shared_ptr<const plan::Binding>>;

  std::mutex mutex_;  // guards what follows
  Recent recent_;     // the latest is first
  std::map<plan::Sizes, Recent::iterator> by_sizes_;
};

}  // namespace lw
