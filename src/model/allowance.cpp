#include "model/allowance.h"

#include <algorithm>
#include <utility>

namespace lw::model {

size_t Allowance::share() const { return budget_->room() / 2 + held_ / 2; }

void Allowance::counting(int& count, const std::function<void()>& action) {
  const auto add = [&](int change) {
    const std::lock_guard lock(mutex_);
    count += change;
    changed_.notify_all();
  };
  const auto leave = [&](const Allowance*) { add(-1); };
  add(1);
  const std::unique_ptr<const Allowance, decltype(leave)> counted(this, leave);
  action();
}

Allowance::Lease::Lease(Allowance& allowance, Tenant& tenant) : allowance_(allowance), tenant_(tenant) {
  const bool has_limit = allowance.budget_->room() != SIZE_MAX;
  std::unique_lock lock(allowance.mutex_);
  const uint64_t ticket = tenant.next_ticket++;
  allowance.changed_.wait(lock, [&] {
    const bool fits = tenant.most_wanted && allowance.promised_ + *tenant.most_wanted <= allowance.share();
    return ticket == tenant.tickets_served && (!has_limit || tenant.requests == 0 || fits);
  });
  ++tenant.tickets_served;
  ++tenant.requests;
  ++allowance.leases_;
  promised_ = tenant.most_wanted.value_or(0);
  allowance.promised_ += promised_;
  allowance.changed_.notify_all();
}

Allowance::Lease::~Lease() {
  const std::lock_guard lock(allowance_.mutex_);
  --tenant_.requests;
  --allowance_.leases_;
  allowance_.held_ -= held_;
  tenant_.most_wanted = std::max(tenant_.most_wanted.value_or(0), most_wanted_);
  allowance_.promised_ -= promised_;
  allowance_.changed_.notify_all();
}

bool Allowance::Lease::try_hold_more(size_t bytes) {
  most_wanted_ = std::max(most_wanted_, held_ + bytes);
  const std::lock_guard lock(allowance_.mutex_);
  if (allowance_.short_of_room_ > 0 || allowance_.held_ + bytes > allowance_.share()) return false;
  allowance_.held_ += bytes;
  held_ += bytes;
  return true;
}

void Allowance::Lease::hold(size_t bytes) {
  if (bytes == held_) return;
  const std::lock_guard lock(allowance_.mutex_);
  allowance_.held_ += bytes - std::exchange(held_, bytes);
  if (allowance_.short_of_room_ > 0) allowance_.changed_.notify_all();
}

void Allowance::Lease::with_all_the_room(const std::function<void()>& action) {
  constexpr std::chrono::seconds kLongestWaitForOutsiders{1};
  hold(0);  // a function may have kept some
  allowance_.counting(allowance_.short_of_room_, [&] {
    std::unique_lock lock(allowance_.mutex_);
    while (allowance_.held_ > 0) {
      const size_t before = allowance_.held_;
      const bool has_fallen =
          allowance_.changed_.wait_for(lock, kLongestWaitForOutsiders, [&] { return allowance_.held_ < before; });
      if (!has_fallen && allowance_.outside_ > 0) break;
    }
    lock.unlock();
    action();
  });
}

void Allowance::Lease::while_outside(const std::function<void()>& action) {
  allowance_.counting(allowance_.outside_, action);
}

}  // namespace lw::model
