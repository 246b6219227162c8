#include "device/restoring.h"

#include <algorithm>
#include <span>

#include "base/parallel.h"
#include "device/dropped_bits.h"
#include "plan/rearrange.h"

namespace lw {
namespace {

using plan::Move;
using plan::Rounding;

// A weight that has elements of a constant.
struct Holder {
  Weights::Entry entry;
  std::optional<plan::Kernel> kernel;  // that put them there, unless the weight is the constant itself

  // These can take a tenth of the weight's size, so they are not kept.
  std::vector<Move> moves_from(plan::BufferId constant) const {
    if (kernel) return plan::moves_from(*kernel, constant);
    return {{.length = static_cast<int64_t>(entry.weight.bytes / size_of(entry.weight.dtype))}};
  }
};

// Seen as a matrix whose rows have the moves' stride, the constant must have each of its columns covered.
bool covers(const std::vector<Move>& moves, int64_t count) {
  const auto longest = std::ranges::max_element(moves, {}, &Move::length);
  const int64_t stride = longest == moves.end() ? 1 : std::max<int64_t>(std::abs(longest->stride), 1);
  if (count % stride != 0) return false;
  std::vector<std::pair<int64_t, int64_t>> stretches;
  for (const Move& move : moves) {
    const int64_t length = std::abs(move.stride) == stride ? move.length : 1;
    const int64_t first = std::min(move.from, move.from + (length - 1) * move.stride);
    stretches.emplace_back(first % stride * (count / stride) + first / stride, length);
  }
  std::ranges::sort(stretches);
  int64_t covered = 0;
  for (const auto& [start, length] : stretches) {
    if (start <= covered) covered = std::max(covered, start + length);
  }
  return covered == count;
}

template <typename T>
void move_back(const std::vector<Move>& moves, const T* weight, std::byte* constant) {
  for (const auto& [from, stride, to, length] : moves) {
    for (int64_t i = 0; i < length; ++i)
      std::memcpy(constant + (from + i * stride) * sizeof(T), weight + to + i, sizeof(T));
  }
}

// Null where the holders lack some of it.
Evictable::Restore restore_from(const std::vector<Holder>& holders, Rounding rounding, plan::BufferId id,
                                const Tensor& contents) {
  std::vector<Move> moves;
  for (const Holder& holder : holders) std::ranges::copy(holder.moves_from(id), std::back_inserter(moves));
  if (!covers(moves, contents.count())) return nullptr;
  std::shared_ptr<const DroppedBits> dropped;
  if (rounding != Rounding::None) {
    dropped = std::make_shared<DroppedBits>(resident(contents), rounding);
    if (dropped->bytes() > contents.bytes() * 3 / 4) return nullptr;
  }
  return [holders, rounding, id, dropped](std::byte* elements) {
    for (const Holder& holder : holders) {
      const Tensor weight = dropped ? values_of(holder.entry.download(), rounding) : holder.entry.download();
      visit_storage(weight.dtype,
                    [&]<typename T>(T) { move_back(holder.moves_from(id), static_cast<T*>(weight.data), elements); });
    }
    if (dropped) dropped->put_back(elements);
  };
}

}  // namespace

std::vector<Restorable> find_restorable(const plan::Plan& plan, const Weights& weights) {
  std::map<plan::BufferId, const plan::Kernel*> copying;
  for (const plan::Kernel& kernel : plan.setup) {
    if (only_rearranges(plan, kernel)) copying[kernel.output] = &kernel;
  }
  std::map<plan::BufferId, std::map<Rounding, std::vector<Holder>>> holders;
  for (const Weights::Entry& entry : weights.entries()) {
    const plan::BufferId id = entry.weight.buffer;
    if (entry.weight.dtype != plan.buffers[id].dtype) continue;
    const auto kernel = copying.contains(id) ? std::optional(*copying[id]) : std::nullopt;
    for (const plan::BufferId source : kernel ? std::span(kernel->reads) : std::span(&id, 1)) {
      const std::optional<Tensor>& contents = plan.buffers[source].contents;
      const std::shared_ptr<Evictable> constant = contents ? Evictable::of(*contents) : nullptr;
      if (!constant || constant->can_restore()) continue;
      const Rounding rounding = contents->dtype == DType::Float32 ? entry.weight.rounding : Rounding::None;
      holders[source][rounding].push_back({entry, kernel});
    }
  }

  const std::vector candidates(holders.begin(), holders.end());
  std::vector<Restorable> found(candidates.size());
  parallel_for(candidates.size(), [&](size_t i) {
    const auto& [id, by_rounding] = candidates[i];
    const Tensor& contents = *plan.buffers[id].contents;
    for (const auto& [rounding, group] : by_rounding) {
      if (!found[i].restore) found[i] = {Evictable::of(contents), restore_from(group, rounding, id, contents)};
    }
  });
  std::erase_if(found, [](const Restorable& entry) { return !entry.restore; });
  return found;
}

}  // namespace lw
