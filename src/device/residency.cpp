#include "device/residency.h"

#include <algorithm>
#include <utility>

#include "base/fork.h"
#include "device/weight_store.h"

namespace lw {
namespace {

// Work on a stream tells nobody when it ends.
constexpr std::chrono::milliseconds kBetweenTries{1};
constexpr std::chrono::seconds kStalledStream{10};
constexpr std::chrono::milliseconds kBetweenIdleChecks{50};

}  // namespace

WeightHold& WeightHold::operator=(WeightHold&& other) noexcept {
  std::swap(residency_, other.residency_);
  std::swap(holder_, other.holder_);
  return *this;
}

WeightHold::~WeightHold() {
  if (residency_ == nullptr) return;
  Residency::Holders released;
  const std::lock_guard lock(residency_->mutex_);
  residency_->release(holder_, released);
}

void WeightHold::extend(std::function<bool()> has_ended) && {
  if (residency_ == nullptr) return;
  Residency& residency = *std::exchange(residency_, nullptr);
  {
    const std::lock_guard lock(residency.mutex_);
    holder_->has_ended = std::move(has_ended);
  }
  residency.release_ended();
}

void WeightHold::keep_for_good() const {
  if (residency_ == nullptr) return;
  const std::lock_guard lock(residency_->mutex_);
  holder_->is_awaited = false;
}

// A forked child has no such thread to wait for.
Residency::~Residency() {
  if (timer_.joinable() && forks_at_start_ != forks_so_far()) timer_.detach();
}

void Residency::add(const Weights& weights, const OnDemand& terms) {
  const std::lock_guard lock(mutex_);
  if (terms.idle_time && !timer_.joinable()) {
    forks_at_start_ = forks_so_far();
    timer_ = std::jthread([this](const std::stop_token& stop) { evict_when_idle(stop); });
  }
  if (!has_tenants_) budget_.add_reclaimer(std::shared_ptr<Reclaimer>(store_.shared_from_this(), this));
  has_tenants_ = true;
  tenants_[&weights].terms = terms;
}

void Residency::remove(const Weights& weights) noexcept {
  if (!has_tenants_) return;
  Holders released;
  const std::lock_guard lock(mutex_);
  for (auto holder = holders_.begin(); holder != holders_.end();) {
    if (const auto one = holder++; one->weights == &weights) release(one, released);
  }
  tenants_.erase(&weights);
}

void Residency::release(Holders::iterator holder, Holders& released) noexcept {
  if (const auto tenant = tenants_.find(holder->weights); tenant != tenants_.end() && --tenant->second.holds == 0) {
    tenant->second.last_use = Clock::now();
    store_.set_stay(*holder->weights, Stay::Idle);
  }
  released.splice(released.end(), holders_, holder);
  released_.notify_all();
}

void Residency::release_ended() {
  Holders released;  // their tickets are destroyed after the lock is let go
  const std::lock_guard lock(mutex_);
  for (auto holder = holders_.begin(); holder != holders_.end();) {
    if (const auto one = holder++; one->has_ended && one->has_ended()) release(one, released);
  }
}

WeightHold Residency::hold(const Weights& weights, size_t lane_bytes, Charge* reserve) {
  WeightHold held;
  if (!has_tenants_) return held;
  const auto attempt = [&](bool has_turn) { return try_hold(weights, lane_bytes, reserve, has_turn, held); };
  if (!attempt(false) && !outwait([&] { return attempt(true); })) store_.refuse(weights, reserve);

  std::unique_lock lock(mutex_);
  const auto tenant = tenants_.find(&weights);
  if (tenant == tenants_.end() || tenant->second.is_whole) return held;
  lock.unlock();
  store_.read_back(weights);
  lock.lock();
  tenant->second.is_whole = true;
  return held;
}

bool Residency::try_hold(const Weights& weights, size_t lane_bytes, Charge* reserve, bool has_turn, WeightHold& held) {
  WeightHold hold;
  bool is_whole = true;
  {
    const std::lock_guard lock(mutex_);
    if (has_waiters() && !has_turn) return false;
    hold.holder_ = holders_.insert(holders_.end(), {&weights, in_whole_pages(lane_bytes)});
    hold.residency_ = this;
    if (const auto found = tenants_.find(&weights); found != tenants_.end()) {
      Tenant& tenant = found->second;
      if (tenant.holds++ == 0) store_.set_stay(weights, Stay::Kept);
      tenant.is_away = false;
      is_whole = tenant.is_whole;
    }
  }
  if (!is_whole) {
    const size_t bytes = store_.bytes_to_map(weights, reserve);
    const Attempt map = [&] { return store_.try_map(weights, reserve); };
    if (bytes > budget_.room() || !leaves_room_for_lanes(bytes)) return false;
    // Idle weights go before arenas, which the next batch would have to map again.
    if (!map() && !reclaim(map) && !budget_.try_obtain(Use::Weights, bytes, map)) return false;
  }
  if (!leaves_room_for_lanes(0)) return false;
  held = std::move(hold);
  return true;
}

// Lanes take turns at memory, so the largest counts. A holder who is alone has nothing to gain by waiting.
bool Residency::leaves_room_for_lanes(size_t bytes_to_map) {
  const std::lock_guard lock(mutex_);
  size_t awaited = 0;
  size_t lane_bytes = 0;
  for (const WeightHolder& holder : holders_) {
    if (!holder.is_awaited) continue;
    ++awaited;
    lane_bytes = std::max(lane_bytes, holder.lane_bytes);
  }
  return awaited == 1 || bytes_to_map + lane_bytes <= budget_.room();
}

bool Residency::outwait(const Attempt& attempt) {
  const auto leave = [](std::atomic<int>* waiters) { --*waiters; };
  ++waiters_;
  const std::unique_ptr<std::atomic<int>, decltype(leave)> counted(&waiters_, leave);
  const std::lock_guard my_turn(turn_);
  for (Clock::time_point last_busy = Clock::now();;) {
    release_ended();
    std::unique_lock lock(mutex_);
    const auto is_busy = [](const WeightHolder& holder) { return holder.is_awaited && !holder.has_ended; };
    if (std::ranges::any_of(holders_, is_busy)) last_busy = Clock::now();
    const bool is_last_try =
        std::ranges::none_of(holders_, &WeightHolder::is_awaited) || Clock::now() - last_busy > kStalledStream;
    lock.unlock();
    if (attempt()) return true;
    if (is_last_try) return false;
    lock.lock();
    released_.wait_for(lock, kBetweenTries);
  }
}

void Residency::evict(const Weights& weights, Tenant& tenant) noexcept {
  tenant.is_away = true;
  tenant.is_whole = false;
  store_.set_stay(weights, Stay::Away);
}

bool Residency::evict_oldest() {
  const std::lock_guard lock(mutex_);
  auto oldest = tenants_.end();
  for (auto one = tenants_.begin(); one != tenants_.end(); ++one) {
    if (one->second.is_away || one->second.holds > 0) continue;
    if (oldest == tenants_.end() || one->second.last_use < oldest->second.last_use) oldest = one;
  }
  if (oldest != tenants_.end()) evict(*oldest->first, oldest->second);
  return oldest != tenants_.end();
}

bool Residency::reclaim(const Attempt& attempt) {
  release_ended();
  while (evict_oldest()) {
    if (attempt()) return true;
  }
  return false;
}

void Residency::evict_when_idle(const std::stop_token& stop) {
  for (; !stop.stop_requested(); std::this_thread::sleep_for(kBetweenIdleChecks)) {
    release_ended();
    const std::lock_guard lock(mutex_);
    for (auto& [weights, tenant] : tenants_) {
      const bool is_due = tenant.terms.idle_time && Clock::now() - tenant.last_use >= *tenant.terms.idle_time;
      if (is_due && !tenant.is_away && tenant.holds == 0) evict(*weights, tenant);
    }
  }
}

}  // namespace lw
