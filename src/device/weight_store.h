// A device's one copy of each weight, for all the plans of all its models.
#pragma once

#include <map>
#include <unordered_map>

#include "base/offset_allocator.h"
#include "device/budget.h"
#include "plan/weights.h"

namespace lw {

// The range of addresses that a store lays its weights out in. This one is the host's. Safe from any thread.
class WeightMemory {
 public:
  virtual ~WeightMemory() = default;

  // Whether the device's kernels expect weights in TF32 where a plan allows it.
  virtual bool has_tf32() const { return false; }

  // How much of the range a weight takes.
  virtual size_t room_for(size_t bytes) const;

  // Backs whole pages of the range for as long as the result lives. Null if the device is full.
  virtual std::shared_ptr<const void> try_map(size_t offset, size_t bytes);

  // Where the weight at this offset lies.
  virtual std::shared_ptr<void> place(size_t offset, size_t bytes);

  // To or from the host. It waits for the copy.
  virtual void copy(void* to, const void* from, size_t bytes);
};

class StoredWeight;

// One plan's weights, which stay on the device while this lives. No work may be reading them when it ends.
class Weights {
 public:
  struct Entry {
    plan::Weight weight;  // with the rounding that this device has applied
    std::shared_ptr<StoredWeight> stored;

    Tensor download() const;
  };

  const std::vector<Entry>& entries() const { return entries_; }

  // By buffer; null for the others.
  const std::vector<void*>& addresses() const { return addresses_; }

  // A library's bias, in the type of its GEMM's result. Null where it is not held so.
  const void* in_type(plan::BufferId bias, DType dtype) const;

 private:
  friend class WeightStore;

  std::vector<Entry> entries_;
  std::vector<void*> addresses_;
};

// Weights lie back to back, and a page is charged to the budget while any weight touches it. Safe from any thread.
class WeightStore : public std::enable_shared_from_this<WeightStore> {
 public:
  WeightStore(std::shared_ptr<Budget> budget, std::unique_ptr<WeightMemory> memory)
      : budget_(std::move(budget)), memory_(std::move(memory)) {}

  // Prepares and uploads those that it lacks. With `reserve`, it also charges a model's share of the reserve, so that a
  // refusal gives one figure. Throws OutOfMemory, naming the model.
  std::shared_ptr<const Weights> load(const plan::Plan& plan, const std::string& name, Charge* reserve = nullptr);

 private:
  friend class StoredWeight;
  friend struct Weights::Entry;
  struct Pages;

  // These need `mutex_`.
  void find_or_place(Weights::Entry& entry);
  std::vector<Pages*> unmapped_pages(const Weights& weights) const;

  bool try_map(const Weights& weights, Charge* reserve);
  void upload(const plan::Plan& plan, const Weights& weights) const;

  const std::shared_ptr<Budget> budget_;
  const std::unique_ptr<WeightMemory> memory_;
  std::mutex mutex_;  // guards what follows, and all Pages
  OffsetAllocator offsets_;
  std::unordered_map<std::string, std::weak_ptr<StoredWeight>> weights_;  // by key
  std::map<size_t, std::weak_ptr<Pages>> pages_;                          // by offset
};

}  // namespace lw
