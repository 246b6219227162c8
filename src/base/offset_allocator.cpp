#include "base/offset_allocator.h"

#include <algorithm>

namespace lw {

std::optional<size_t> OffsetAllocator::allocate(size_t bytes, size_t limit) {
  auto best = holes_.end();
  for (auto hole = holes_.begin(); hole != holes_.end(); ++hole) {
    if (hole->second >= bytes && (best == holes_.end() || hole->second < best->second)) best = hole;
  }
  if (best == holes_.end() && !holes_.empty() && holes_.rbegin()->first + holes_.rbegin()->second == end_) --best;
  const auto [offset, room] = best == holes_.end() ? std::pair<const size_t, size_t>(end_, 0) : *best;
  if (bytes > limit - offset) return std::nullopt;
  holes_.erase(offset);
  if (room > bytes) holes_[offset + bytes] = room - bytes;
  end_ = std::max(end_, offset + bytes);
  return offset;
}

void OffsetAllocator::release(size_t offset, size_t bytes) {
  if (auto after = holes_.extract(offset + bytes)) bytes += after.mapped();
  const auto next = holes_.lower_bound(offset);
  if (next != holes_.begin() && std::prev(next)->first + std::prev(next)->second == offset) {
    std::prev(next)->second += bytes;
  } else {
    holes_[offset] = bytes;
  }
}

}  // namespace lw
