// The account of a runtime's device memory.
#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/pages.h"

namespace lw {

enum class Use : uint8_t { Weights, Reserve, Tensors, Arenas, Tuning };

class Budget;

// Bytes that count against a budget for as long as this lives.
class Charge {
 public:
  Charge() = default;
  Charge(Charge&& other) noexcept { *this = std::move(other); }
  Charge& operator=(Charge&& other) noexcept;
  ~Charge();

  explicit operator bool() const { return budget_ != nullptr; }

  // Between Tensors and Arenas. The total stays as it is.
  void relabel(Use use) noexcept;

 private:
  friend class Budget;
  Charge(std::shared_ptr<Budget> budget, Use use, size_t bytes)
      : budget_(std::move(budget)), use_(use), bytes_(bytes) {}

  std::shared_ptr<Budget> budget_;
  Use use_ = Use::Weights;
  size_t bytes_ = 0;
};

// Tries to get memory, and says whether it did.
using Attempt = std::function<bool()>;

// Holds memory that it can give back.
class Reclaimer {
 public:
  virtual ~Reclaimer() = default;

  // Frees memory, and may wait for work in flight to do so, until `attempt` succeeds. False if it never does.
  virtual bool reclaim(const Attempt& attempt) = 0;

  // Tries again as requests let go of what counts as held for good. Those requests may be waiting for an arena.
  virtual bool outwait(const Attempt& /*attempt*/) { return false; }
};

// Safe from any thread.
class Budget : public std::enable_shared_from_this<Budget> {
 public:
  struct Figures {
    size_t limit = 0;  // 0 for none
    size_t total = 0;
    size_t peak = 0;
    size_t models = 0;
    size_t least_reserve = 0;
    std::array<size_t, 5> by_use{};
    std::array<size_t, 5> movable{};  // of those: a reclaimer can move them off the device

    size_t of(Use use) const { return by_use.at(static_cast<size_t>(use)); }
    size_t& of(Use use) { return by_use.at(static_cast<size_t>(use)); }
  };

  // `device_free` tells what the device itself has left, for messages.
  explicit Budget(size_t limit = 0, std::function<size_t()> device_free = {});

  // Nothing if the bytes are not free right now. A charge of the reserve has no bytes, and counts one model.
  std::optional<Charge> try_charge(Use use, size_t bytes);

  // Calls `attempt`, which charges about `bytes`, and makes room until it succeeds. It asks every reclaimer but
  // `except`, and stops the tuner. Throws OutOfMemory, saying that `what` needs the bytes, and how many are free.
  void obtain(Use use, size_t bytes, const Attempt& attempt, const std::function<std::string()>& what,
              const Reclaimer* except = nullptr);
  bool try_obtain(Use use, size_t bytes, const Attempt& attempt, const Reclaimer* except = nullptr);
  [[noreturn]] void refuse(Use use, size_t bytes, const std::string& what) const;
  Charge charge(Use use, size_t bytes, const std::function<std::string()>& what);

  // What arenas could have between them: all that is not held for good.
  size_t room() const { return room_; }

  // What one more model would add to the reserve.
  size_t reserve_of_another_model() const;

  // The driver keeps the memory of graphs that are gone, so the reserve must not shrink below this as models unload.
  void keep_in_reserve(size_t bytes);

  void set_movable(Use use, size_t bytes) noexcept;

  // Whether someone waits for the tuner to give its memory up.
  bool is_pressed() const;

  // Throws OutOfMemory if what is held for good does not fit.
  void set_limit(size_t limit);

  void add_reclaimer(std::weak_ptr<Reclaimer> reclaimer);
  Figures figures() const;

 private:
  friend class Charge;

  void release(Use use, size_t bytes) noexcept;
  bool make_room(const Attempt& attempt, const Reclaimer* except);
  std::vector<std::weak_ptr<Reclaimer>> reclaimers() const;
  void adopt(const Figures& figures);  // needs `mutex_`

  const std::function<size_t()> device_free_;
  std::atomic<size_t> room_ = 0;
  mutable std::mutex mutex_;  // guards what follows
  std::condition_variable tuning_released_;
  Figures figures_;
  int waiting_for_tuner_ = 0;
  std::vector<std::weak_ptr<Reclaimer>> reclaimers_;
};

// What a device tensor is charged. The driver packs small ones into pages.
size_t charged_for_tensor(size_t bytes);

// What is set aside for graphs and code, which the driver allocates where no allocator of ours sees it.
size_t reserve_for(size_t limit, size_t models);

// The least limit that holds `bytes` beside the reserve of this many models.
size_t least_limit(size_t bytes, size_t models);

}  // namespace lw
