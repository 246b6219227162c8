#pragma once

#include <array>
#include <mutex>
#include <optional>

#include "pool.h"

namespace lw::stress {

// A model under test, which comes and goes while callers use it. Safe from any thread.
class Subject {
 public:
  Subject(const laneway::Runtime& runtime, std::string model_path, const std::string& pool_path)
      : runtime_(runtime),
        path_(std::move(model_path)),
        handles_{runtime.load(path_)},
        pool_(read_pool(pool_path, handles_[0])) {}

  const std::vector<Case>& pool() const { return pool_; }

  // One of its latest handles; nothing while it is unloaded.
  std::optional<laneway::Model> model(size_t number) const {
    const std::lock_guard lock(mutex_);
    return handles_.empty() ? std::nullopt : std::optional(handles_[number % handles_.size()]);
  }

  // Adds a handle, with one of the three priorities.
  void load(size_t number) {
    const laneway::Model model = runtime_.load(path_, {.priority = std::array{"low", "normal", "high"}[number % 3]});
    const std::lock_guard lock(mutex_);
    handles_.push_back(model);
    if (handles_.size() > 3) handles_.erase(handles_.begin());
  }

  // The last request in flight then takes the model with it.
  void unload() {
    std::vector<laneway::Model> released;
    const std::lock_guard lock(mutex_);
    released.swap(handles_);
  }

 private:
  const laneway::Runtime& runtime_;
  const std::string path_;
  mutable std::mutex mutex_;  // guards handles_
  std::vector<laneway::Model> handles_;
  const std::vector<Case> pool_;
};

}  // namespace lw::stress
