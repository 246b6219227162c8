#pragma once

#include <atomic>
#include <map>

#include "device/budget.h"

namespace lw {

// Device memory for callers' tensors. Freeing synchronises the device, so a block that is released is kept for the
// next tensor of its size, and counts meanwhile among the arenas, which the budget can take back. Safe from any thread.
class TensorPool final : public Reclaimer, public std::enable_shared_from_this<TensorPool> {
 public:
  using Block = std::shared_ptr<std::byte>;

  // Gives null if the device has no room.
  using Allocate = std::function<Block(size_t bytes)>;

  static std::shared_ptr<TensorPool> create(std::shared_ptr<Budget> budget, Allocate allocate);

  // Throws OutOfMemory, saying that `what` needs the bytes.
  Block take(size_t bytes, const std::function<std::string()>& what);

  // Frees the blocks that no tensor has.
  void trim();

  bool reclaim(const Attempt& attempt) override;

 private:
  struct Charged {
    Charge charge;
    Block memory;
  };
  using Blocks = std::multimap<size_t, Charged>;  // by size

  TensorPool(std::shared_ptr<Budget> budget, Allocate allocate)
      : budget_(std::move(budget)), allocate_(std::move(allocate)) {}

  Blocks::node_type take_idle(size_t size);
  Blocks::node_type take_new(size_t size, const std::function<std::string()>& what);
  void give_back(Blocks::node_type block);

  const std::shared_ptr<Budget> budget_;
  const Allocate allocate_;
  // Too many to keep a block of each, as when a tensor grows in a loop. Without a budget, they are then rounded up.
  std::atomic<bool> has_many_sizes_ = false;
  std::mutex mutex_;  // guards what follows
  Blocks idle_;
  size_t idle_bytes_ = 0;
  size_t most_held_ = 0;
};

}  // namespace lw
