// A device's one copy of each weight, for all the plans of all its models.
#pragma once

#include <map>
#include <unordered_map>

#include "base/offset_allocator.h"
#include "base/scratch_file.h"
#include "device/residency.h"
#include "plan/weights.h"

namespace lw {

// A weight's copy in a file.
struct SavedWeight {
  std::shared_ptr<const ScratchFile> file;  // null if it has none
  uint64_t offset = 0;
  size_t bytes = 0;
};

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

  // Whether a weight keeps its address while it has no pages.
  virtual bool can_vacate() const { return true; }

  // Frees what unmapping its pages does not.
  virtual void vacate(void* data, size_t bytes) noexcept;

  // Fills each address, and waits.
  virtual void read_back(std::span<const std::pair<void*, SavedWeight>> weights);
};

class StoredWeight;

// Idle weights lie on the device, and may be sent away.
enum class Stay : uint8_t { Away, Idle, Kept };

// One plan's weights, whose addresses never change. No work may be reading them when this ends.
class Weights {
 public:
  Weights(std::shared_ptr<WeightStore> store, std::string name) : store_(std::move(store)), name_(std::move(name)) {}
  Weights(const Weights&) = delete;
  Weights& operator=(const Weights&) = delete;
  ~Weights();

  // For whatever runs the plan. Residency::hold has the rules.
  WeightHold hold(size_t lane_bytes = 0) const;

  // Whether someone waits for holds to end.
  bool is_pressed() const;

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

  const std::shared_ptr<WeightStore> store_;
  const std::string name_;
  std::vector<Entry> entries_;
  std::vector<void*> addresses_;
  mutable Stay stay_ = Stay::Away;  // under the store's lock
};

// Weights lie back to back, and a page is charged to the budget while any weight on the device touches it.
// Safe from any thread.
class WeightStore : public std::enable_shared_from_this<WeightStore> {
 public:
  WeightStore(std::shared_ptr<Budget> budget, std::unique_ptr<WeightMemory> memory)
      : budget_(std::move(budget)), memory_(std::move(memory)) {}

  // Prepares and uploads those that it lacks. With `reserve`, it also charges a model's share of the reserve, so that a
  // refusal gives one figure. Throws OutOfMemory, naming the model.
  std::shared_ptr<const Weights> load(const plan::Plan& plan, const std::string& name, Charge* reserve = nullptr,
                                      const std::optional<OnDemand>& on_demand = std::nullopt);

 private:
  friend class Residency;
  friend class StoredWeight;
  friend class Weights;
  friend struct Weights::Entry;
  struct Pages;

  // These need `mutex_`.
  void find_or_place(Weights::Entry& entry);
  std::vector<Pages*> unmapped_pages(const Weights& weights) const;
  void move(StoredWeight& weight, Stay stay) noexcept;

  void set_stay(const Weights& weights, Stay stay) noexcept;
  size_t bytes_to_map(const Weights& weights, const Charge* reserve);
  bool try_map(const Weights& weights, Charge* reserve);
  [[noreturn]] void refuse(const Weights& weights, const Charge* reserve);

  // These need the weights to be kept.
  void read_back(const Weights& weights);
  void upload(const plan::Plan& plan, const Weights& weights, bool saves) const;

  const std::shared_ptr<Budget> budget_;
  const std::unique_ptr<WeightMemory> memory_;
  std::mutex reading_back_;
  std::mutex mutex_;  // guards what follows, and all Pages
  OffsetAllocator offsets_;
  std::unordered_map<std::string, std::weak_ptr<StoredWeight>> weights_;  // by key
  std::map<size_t, std::weak_ptr<Pages>> pages_;                          // by offset
  size_t idle_bytes_ = 0;                                                 // of the pages that are mapped and not kept
  Residency residency_{*this, *budget_};
};

}  // namespace lw
