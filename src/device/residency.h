// Which weights of the models that are loaded on demand lie on the device.
#pragma once

#include <chrono>
#include <list>
#include <map>
#include <thread>

#include "device/budget.h"

namespace lw {

class Residency;
class WeightStore;
class Weights;

// Lets a model's weights leave the device while nothing uses them.
struct OnDemand {
  std::optional<std::chrono::duration<double>> idle_time;  // after which they leave, also if nobody needs the room

  auto operator<=>(const OnDemand&) const = default;
};

struct WeightHolder {
  const Weights* weights = nullptr;
  size_t lane_bytes = 0;
  bool is_awaited = true;
  std::function<bool()> has_ended;  // once only work on a stream is left
};

// Keeps one plan's weights on the device. It must not outlive them, and a thread takes one at a time.
class WeightHold {
 public:
  WeightHold() = default;
  WeightHold(WeightHold&& other) noexcept { *this = std::move(other); }
  WeightHold& operator=(WeightHold&& other) noexcept;
  ~WeightHold();

  explicit operator bool() const { return residency_ != nullptr; }

  // Hands the hold on to work that a stream has yet to do.
  void extend(std::function<bool()> has_ended) &&;

  // Says that it may last for ever, so that nobody waits for it.
  void keep_for_good() const;

 private:
  friend class Residency;

  Residency* residency_ = nullptr;  // null where no model is loaded on demand
  std::list<WeightHolder>::iterator holder_;
};

// Weights that nobody holds leave when their room is needed, the least recently used first. Whoever needs the room of
// weights that are held waits for it, and no new hold starts meanwhile. Safe from any thread.
class Residency final : public Reclaimer {
 public:
  Residency(WeightStore& store, Budget& budget) : store_(store), budget_(budget) {}
  Residency(const Residency&) = delete;
  Residency& operator=(const Residency&) = delete;
  ~Residency() override;

  void add(const Weights& weights, const OnDemand& terms);
  void remove(const Weights& weights) noexcept;

  // Brings the weights back, and keeps room for an arena of `lane_bytes` too, so that no two holders wait for each
  // other's memory. `reserve` is as in WeightStore::load. Throws OutOfMemory.
  WeightHold hold(const Weights& weights, size_t lane_bytes, Charge* reserve = nullptr);

  bool has_waiters() const { return waiters_ > 0; }

  bool reclaim(const Attempt& attempt) override;
  bool outwait(const Attempt& attempt) override;

 private:
  friend class WeightHold;
  using Clock = std::chrono::steady_clock;
  using Holders = std::list<WeightHolder>;

  struct Tenant {
    OnDemand terms;
    size_t holds = 0;
    bool is_away = true;
    bool is_whole = false;
    Clock::time_point last_use;
  };

  bool try_hold(const Weights& weights, size_t lane_bytes, Charge* reserve, bool has_turn, WeightHold& held);
  bool leaves_room_for_lanes(size_t bytes_to_map);
  void release_ended();
  bool evict_oldest();
  void evict_when_idle(const std::stop_token& stop);

  // These need `mutex_`.
  void release(Holders::iterator holder, Holders& released) noexcept;
  void evict(const Weights& weights, Tenant& tenant) noexcept;

  WeightStore& store_;
  Budget& budget_;
  std::atomic<bool> has_tenants_ = false;
  std::atomic<int> waiters_ = 0;
  std::mutex turn_;  // is held by the one of the waiters who tries

  std::mutex mutex_;  // guards what follows; taken before the store's
  std::condition_variable released_;
  std::map<const Weights*, Tenant> tenants_;
  Holders holders_;
  int forks_at_start_ = 0;
  std::jthread timer_;
};

}  // namespace lw
