#include "device/budget.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <numeric>
#include <utility>

#include "base/error.h"

namespace lw {
namespace {

constexpr size_t kMiB = size_t{1} << 20U;

// A larger budget pays for more graphs.
constexpr size_t kBudgetsToAReserve = 32;

constexpr int kMostRounds = 16;
constexpr std::chrono::seconds kSlowRound{1};

// Two figures that are close must not read the same.
std::string exactly(size_t bytes) {
  return bytes < 1024 ? format_bytes(bytes) : text("{} ({} bytes)", format_bytes(bytes), bytes);
}

size_t held_for_good(const Budget::Figures& figures) {
  size_t bytes = 0;
  for (const Use use : {Use::Weights, Use::Reserve, Use::Tensors})
    bytes += figures.of(use) - std::min(figures.movable.at(static_cast<size_t>(use)), figures.of(use));
  return bytes;
}

size_t room_in(const Budget::Figures& figures) {
  return figures.limit == 0 ? SIZE_MAX : figures.limit - std::min(figures.limit, held_for_good(figures));
}

// Brings the reserve and the total up to date.
Budget::Figures settled(Budget::Figures figures) {
  figures.of(Use::Reserve) =
      std::max(reserve_for(figures.limit, figures.models), figures.limit == 0 ? 0 : figures.least_reserve);
  figures.total = std::reduce(figures.by_use.begin(), figures.by_use.end());
  return figures;
}

Budget::Figures with_charge(Budget::Figures figures, Use use, size_t bytes) {
  figures.of(use) += bytes;
  if (use == Use::Reserve) ++figures.models;
  return settled(figures);
}

}  // namespace

Charge& Charge::operator=(Charge&& other) noexcept {
  std::swap(budget_, other.budget_);
  std::swap(use_, other.use_);
  std::swap(bytes_, other.bytes_);
  const Charge released(std::move(other.budget_), other.use_, other.bytes_);
  return *this;
}

Charge::~Charge() {
  if (budget_) budget_->release(use_, bytes_);
}

void Charge::relabel(Use use) noexcept {
  const std::lock_guard lock(budget_->mutex_);
  Budget::Figures figures = budget_->figures_;
  figures.of(std::exchange(use_, use)) -= bytes_;
  figures.of(use) += bytes_;
  budget_->adopt(figures);
}

Budget::Budget(size_t limit, std::function<size_t()> device_free) : device_free_(std::move(device_free)) {
  adopt(settled({.limit = limit}));
}

void Budget::adopt(const Figures& figures) {
  figures_ = figures;
  figures_.peak = std::max(figures.peak, figures.total);
  room_ = room_in(figures);
}

std::optional<Charge> Budget::try_charge(Use use, size_t bytes) {
  const std::lock_guard lock(mutex_);
  const Figures after = with_charge(figures_, use, bytes);
  if (after.limit != 0 && after.total > after.limit) return std::nullopt;
  adopt(after);
  return Charge(shared_from_this(), use, bytes);
}

void Budget::release(Use use, size_t bytes) noexcept {
  const std::lock_guard lock(mutex_);
  figures_.of(use) -= bytes;
  if (use == Use::Reserve) --figures_.models;
  adopt(settled(figures_));
  if (use == Use::Tuning) tuning_released_.notify_all();
}

std::vector<std::weak_ptr<Reclaimer>> Budget::reclaimers() const {
  const std::lock_guard lock(mutex_);
  return reclaimers_;
}

bool Budget::make_room(const Attempt& attempt, const Reclaimer* except) {
  const std::vector<std::weak_ptr<Reclaimer>> known = reclaimers();
  std::unique_lock lock(mutex_);
  const auto start = std::chrono::steady_clock::now();
  for (int round = 1;; ++round) {
    const bool was_tuning = figures_.of(Use::Tuning) > 0;
    lock.unlock();
    if (attempt()) return true;
    for (const std::weak_ptr<Reclaimer>& weak : known) {
      const std::shared_ptr<Reclaimer> reclaimer = weak.lock();
      if (reclaimer && reclaimer.get() != except && reclaimer->reclaim(attempt)) return true;
    }
    lock.lock();
    if (!was_tuning && figures_.of(Use::Tuning) == 0) {
      // What one reclaimer frees, an earlier one's lanes may take first. A slow round has met a stalled stream.
      const bool is_slow = std::chrono::steady_clock::now() - start >= kSlowRound;
      if (except != nullptr || figures_.of(Use::Arenas) == 0 || round >= kMostRounds || is_slow) return false;
      continue;
    }
    ++waiting_for_tuner_;
    tuning_released_.wait(lock, [&] { return figures_.of(Use::Tuning) == 0; });
    --waiting_for_tuner_;
  }
}

bool Budget::try_obtain(Use use, size_t bytes, const Attempt& attempt, const Reclaimer* except) {
  const Figures now = figures();
  return with_charge(now, use, bytes).total - now.total <= room_in(now) && make_room(attempt, except);
}

void Budget::obtain(Use use, size_t bytes, const Attempt& attempt, const std::function<std::string()>& what,
                    const Reclaimer* except) {
  const auto try_now = [&] { return try_obtain(use, bytes, attempt, except); };
  if (try_now()) return;
  for (const std::weak_ptr<Reclaimer>& weak : reclaimers()) {
    const std::shared_ptr<Reclaimer> reclaimer = weak.lock();
    if (reclaimer && use != Use::Arenas && use != Use::Tuning && reclaimer->outwait(try_now)) return;
  }
  refuse(use, bytes, what());
}

void Budget::refuse(Use use, size_t bytes, const std::string& what) const {
  const Figures now = figures();
  const size_t needed = with_charge(now, use, bytes).total - now.total;
  // Arenas that are left by now are held by work that does not end, on a caller's stream.
  const size_t free = needed > room_in(now) ? room_in(now) : now.limit - std::min(now.limit, now.total);
  if (now.limit != 0 && (free < needed || !device_free_)) {
    fail(ErrorKind::OutOfMemory,
         "{} needs {}, and {} of the {} budget are free; raise memory_budget, unload a model, or set precision=fp16",
         what, exactly(needed), exactly(free), format_bytes(now.limit));
  }
  fail(ErrorKind::OutOfMemory, "{} needs {}, and the device has {} free; unload a model, or set precision=fp16", what,
       exactly(bytes), exactly(device_free_ ? device_free_() : 0));
}

Charge Budget::charge(Use use, size_t bytes, const std::function<std::string()>& what) {
  Charge held;
  const auto attempt = [&] {
    std::optional<Charge> charged = try_charge(use, bytes);
    if (!charged) return false;
    held = *std::move(charged);
    return true;
  };
  obtain(use, bytes, attempt, what);
  return held;
}

size_t Budget::reserve_of_another_model() const {
  const Figures now = figures();
  return with_charge(now, Use::Reserve, 0).total - now.total;
}

void Budget::keep_in_reserve(size_t bytes) {
  const std::lock_guard lock(mutex_);
  if (figures_.limit != 0) bytes = std::min(bytes, figures_.of(Use::Reserve));
  figures_.least_reserve = std::max(figures_.least_reserve, bytes);
}

void Budget::set_movable(Use use, size_t bytes) noexcept {
  const std::lock_guard lock(mutex_);
  figures_.movable.at(static_cast<size_t>(use)) = bytes;
  adopt(figures_);
}

bool Budget::is_pressed() const {
  const std::lock_guard lock(mutex_);
  return waiting_for_tuner_ > 0;
}

void Budget::set_limit(size_t limit) {
  const auto with_limit = [&](Figures changed) {
    changed.limit = limit;
    return settled(changed);
  };
  const auto attempt = [&] {
    const std::lock_guard lock(mutex_);
    const Figures after = with_limit(figures_);
    if (limit != 0 && after.total > limit) return false;
    adopt(after);
    return true;
  };
  const Figures wanted = with_limit(figures());
  if ((limit == 0 || held_for_good(wanted) <= limit) && make_room(attempt, nullptr)) return;
  fail(ErrorKind::OutOfMemory, "a budget of {} is too small: the runtime holds {} that it cannot give back",
       exactly(limit), exactly(held_for_good(wanted) > limit ? held_for_good(wanted) : with_limit(figures()).total));
}

void Budget::add_reclaimer(std::weak_ptr<Reclaimer> reclaimer) {
  const std::lock_guard lock(mutex_);
  reclaimers_.push_back(std::move(reclaimer));
}

Budget::Figures Budget::figures() const {
  const std::lock_guard lock(mutex_);
  return figures_;
}

size_t charged_for_tensor(size_t bytes) {
  constexpr size_t kLeastBytes = 512;
  return bytes > kPageBytes ? in_whole_pages(bytes) : std::bit_ceil(std::max(bytes, kLeastBytes));
}

size_t reserve_for(size_t limit, size_t models) {
  const size_t reserve = std::max((32 + 8 * models) * kMiB, limit / kBudgetsToAReserve);
  return models == 0 ? std::min(reserve, limit) : reserve;
}

size_t least_limit(size_t bytes, size_t models) {
  size_t limit = bytes + reserve_for(0, models);
  while (limit < bytes + reserve_for(limit, models)) limit = bytes + reserve_for(limit, models);
  return limit;
}

}  // namespace lw
