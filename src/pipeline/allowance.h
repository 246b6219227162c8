// The device memory that a runtime's pipelines hold between their stages.
#pragma once

#include "device/budget.h"

namespace lw::pipeline {

// They may hold half of what the budget leaves, and the rest is for arenas. Whoever waits here holds no memory, so
// nothing waits in a circle. Safe from any thread.
class Allowance {
 public:
  // What is known of one pipeline. It is used under the allowance's lock.
  struct Tenant {
    std::optional<size_t> most_wanted;  // by any of its requests at one time
    size_t requests = 0;
    uint64_t next_ticket = 0;
    uint64_t tickets_served = 0;
  };

  // Bytes that count as held for as long as this lives.
  using Hold = std::shared_ptr<const void>;

  // One request's stay. It belongs to one thread, and outlives its holds.
  class Visit {
   public:
    // Waits until there is likely to be room for another request like the tenant's earlier ones, or it has no other.
    Visit(Allowance& allowance, Tenant& tenant);
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;
    ~Visit();

    // Null where the tensor has to lie on the host instead.
    Hold try_hold(size_t bytes);

    // For a request that holds nothing and has found no room: calls `action` when the others have let go as well.
    void with_all_the_room(const std::function<void()>& action);

    // For the author's own code, which may be waiting for another pipeline.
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
  std::mutex mutex_;  // guards what follows, and the tenants
  std::condition_variable changed_;
  size_t promised_ = 0;
  size_t held_ = 0;
  int short_of_room_ = 0;
  int outside_ = 0;
};

}  // namespace lw::pipeline
