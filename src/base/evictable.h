// The large constants in a model's private copy of its file, whose pages can be given back while a device holds them.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>

#include "base/tensor.h"

namespace lw {

// Safe from any thread.
class Evictable {
 public:
  using Restore = std::function<void(std::byte* elements)>;

  // The same tensor, with a state of its own. No other tensor may overlap it.
  static Tensor wrap(Tensor tensor);

  // Null for any other tensor, and for one that `resident` has given.
  static std::shared_ptr<Evictable> of(const Tensor& tensor);

  explicit Evictable(Tensor tensor) : tensor_(std::move(tensor)) {}

  bool can_restore() const;
  void set_restore(Restore restore);

  // Gives the pages back, if they can be restored and nobody reads them.
  void evict();

  // The same for good, where the elements do not matter.
  void discard() const;

  // Kept for the passes, so that another variant need not read the elements. Negative until it is known.
  std::atomic<double> largest_magnitude = -1;

 private:
  friend Tensor resident(const Tensor& tensor);
  friend std::string digest_of(const Tensor& tensor);

  const std::string& known_digest();  // needs `mutex_`

  const Tensor tensor_;
  std::atomic<int> readers_ = 0;
  mutable std::mutex mutex_;  // guards what follows, and the first of `readers_`
  std::string digest_;
  Restore restore_;
  bool is_evicted_ = false;
};

// The tensor with its elements in place, for as long as the result or a copy of it lives. Whoever reads the elements of
// a model's constant reads them through this.
Tensor resident(const Tensor& tensor);

// Of a host tensor's bytes. It restores nothing.
std::string digest_of(const Tensor& tensor);

}  // namespace lw
