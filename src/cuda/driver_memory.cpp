#include "cuda/driver_memory.h"

#include <algorithm>
#include <utility>

#include "base/log.h"

namespace lw::cuda {
namespace {

constexpr size_t kMiB = size_t{1} << 20U;

// On an H100, a graph of 100 kernels takes 0.35 MiB, and the smallest 0.13 MiB.
constexpr size_t kBytesForALaunch = 4096;
constexpr size_t kLeastGraphBytes = size_t{144} * 1024;

constexpr size_t kLeftForCode = 16 * kMiB;
constexpr size_t kMargin = 4 * kMiB;
constexpr size_t kGraphBytesWithoutABudget = 256 * kMiB;

// The driver's figure is for the whole GPU, so another program's allocations show in it. They may cost us some graphs
// but never these first ones, and a jump this large cannot be our own.
constexpr size_t kGraphBytesAlwaysAllowed = 8 * kMiB;
constexpr auto kLargestOwnGrowth = static_cast<int64_t>(128 * kMiB);

}  // namespace

DriverMemory::Watch::Watch(DriverMemory& memory) : memory_(memory) {
  const std::lock_guard lock(memory.mutex_);
  if (memory.watches_++ == 0) memory.latest_ = memory.gpu_.unexplained_bytes();
}

DriverMemory::Watch::~Watch() {
  const std::lock_guard lock(memory_.mutex_);
  --memory_.watches_;
  const std::optional<int64_t> now = memory_.gpu_.unexplained_bytes();
  if (!now) return;
  const int64_t growth = *now - std::exchange(memory_.latest_, now).value_or(*now);
  if (std::abs(growth) <= kLargestOwnGrowth) memory_.used_ = std::max<int64_t>(memory_.used_ + growth, 0);
}

bool DriverMemory::is_full() const {
  const Budget::Figures figures = budget_->figures();
  return figures.limit != 0 && static_cast<size_t>(used_) + kMargin > figures.of(Use::Reserve);
}

bool DriverMemory::has_room_for_code() const {
  const std::lock_guard lock(mutex_);
  return !is_full();
}

std::shared_ptr<const void> DriverMemory::permit_graph(size_t launches) {
  const size_t bytes = std::max((launches + 4) * kBytesForALaunch, kLeastGraphBytes);
  const Budget::Figures figures = budget_->figures();
  const size_t reserve = figures.of(Use::Reserve);
  size_t allowed = figures.limit == 0 ? kGraphBytesWithoutABudget : reserve - std::min(reserve, kLeftForCode);
  {
    const std::lock_guard lock(mutex_);
    if (is_full()) {
      allowed = std::min(allowed, std::max(most_graph_bytes_, kGraphBytesAlwaysAllowed));
      if (!std::exchange(has_warned_, true)) {
        log(LogLevel::Notice,
            text("by the driver's figure, graphs and code fill the budget's reserve of {}; further shapes may run "
                 "without graphs or tuning, which is slower",
                 format_bytes(reserve)));
      }
    }
    if (graph_bytes_ + bytes > allowed) return nullptr;
    ++graphs_;
    graph_bytes_ += bytes;
    most_graph_bytes_ = std::max(most_graph_bytes_, graph_bytes_);
    budget_->keep_in_reserve(most_graph_bytes_ + kLeftForCode);
  }
  return {this, [self = shared_from_this(), bytes](const void*) {
            const std::lock_guard lock(self->mutex_);
            --self->graphs_;
            self->graph_bytes_ -= bytes;
          }};
}

size_t DriverMemory::used_bytes() const {
  const std::lock_guard lock(mutex_);
  return static_cast<size_t>(used_);
}

size_t DriverMemory::graphs() const {
  const std::lock_guard lock(mutex_);
  return graphs_;
}

}  // namespace lw::cuda
