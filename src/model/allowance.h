// The device memory that a runtime's requests hold between their stages.
#pragma once

#include <condition_variable>
#include <optional>

#include "device/budget.h"

namespace lw::model {

// They may hold half of what the budget leaves, and the rest is for arenas. Whoever waits here holds no memory, so
// nothing waits in a circle. Safe from any thread.
class Allowance {
 public:
  // What is known of one model. It is used under the allowance's lock.
  struct Tenant {
    std::optional<size_t> most_wanted;  // by any of its requests at one time
    size_t requests = 0;
    uint64_t next_ticket = 0;
    uint64_t tickets_served = 0;
  };

  // One request's share. It belongs to one thread.
  class Lease {
   public:
    // Waits until there is likely to be room for another request like the tenant's earlier ones, or it has no other.
    Lease(Allowance& allowance, Tenant& tenant);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    // False where a tensor of this size has to lie on the host instead.
    bool try_hold_more(size_t bytes);

    // Says how much it holds in all.
    void hold(size_t bytes);

    // Whether no other request is on its way.
    bool is_alone() const { return allowance_.leases_ == 1; }

    // For a request that holds nothing and has found no room: calls `action` when the others have let go as well.
    void with_all_the_room(const std::function<void()>& action);

    // For the author's own code, which may be waiting for another model.
    void while_outside(const std::function<void()>& action);

   private:
    Allowance& allowance_;
    Tenant& tenant_;
    size_t promised_ = 0;
    size_t held_ = 0;
    size_t most_wanted_ = 0;
  };

  explicit Allowance(std::shared_ptr<Budget> budget) : budget_(std::move(budget)) {}

 private:
  size_t share() const;  // needs `mutex_`
  void counting(int& count, const std::function<void()>& action);

  const std::shared_ptr<Budget> budget_;
  std::atomic<int> leases_ = 0;

  std::mutex mutex_;  // guards what follows, and the tenants
  std::condition_variable changed_;
  size_t promised_ = 0;
  size_t held_ = 0;
  int short_of_room_ = 0;
  int outside_ = 0;
};

}  // namespace lw::model
