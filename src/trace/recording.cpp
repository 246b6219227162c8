#include "trace/recording.h"

#include <algorithm>
#include <map>

#include "base/format.h"
#include "base/spin.h"

namespace lw::trace {
namespace {

struct Ring {
  uint16_t number_of(std::string_view name) {
    // Beyond what `printable` keeps.
    constexpr size_t kLongestKey = 512;
    name = name.substr(0, kLongestKey);
    if (const auto found = numbers.find(name); found != numbers.end()) return found->second;
    if (numbers.size() == Recording::kMostNames) return Recording::kMostNames;
    return numbers.emplace(name, numbers.size()).first->second;
  }

  std::mutex mutex;  // guards what follows, and changes of the count
  std::atomic<int> recordings = 0;
  uint64_t added = 0;
  std::vector<Slice> slices;
  std::map<std::string, uint16_t, std::less<>> numbers;
};

// Never destroyed, since requests may run in static destructors.
Ring& the_ring() {
  static Ring& ring = *new Ring;
  return ring;
}

}  // namespace

Recording::Recording() {
  Ring& ring = the_ring();
  const std::lock_guard lock(ring.mutex);
  ring.slices.reserve(kMostSlices);
  first_ = ring.added;
  ++ring.recordings;
  ++listeners;
}

Recording::~Recording() {
  Ring& ring = the_ring();
  const std::lock_guard lock(ring.mutex);
  --listeners;
  if (--ring.recordings > 0) return;
  ring.added = 0;
  ring.slices = std::vector<Slice>();
  ring.numbers.clear();
}

bool Recording::is_any_open() { return the_ring().recordings > 0; }

void Recording::add(Slice slice, const Subject& subject) noexcept {
  if (!is_any_open()) return;
  slice.fill = subject.fill;
  slice.requests = subject.requests;
  slice.rows = subject.rows;
  slice.lane = subject.lane;
  Ring& ring = the_ring();
  const auto lock = lock_eagerly(ring.mutex);
  if (ring.recordings == 0) return;
  try {
    slice.device = ring.number_of(subject.device);
    slice.model = ring.number_of(subject.model);
    slice.detail = ring.number_of(subject.detail);
  } catch (const std::bad_alloc&) {
    return;
  }
  if (ring.slices.size() < kMostSlices) ring.slices.emplace_back();
  ring.slices[ring.added++ % kMostSlices] = slice;
}

Timeline Recording::timeline() const {
  Ring& ring = the_ring();
  const std::lock_guard lock(ring.mutex);
  const uint64_t oldest = std::max(first_, ring.added - ring.slices.size());
  Timeline timeline{.dropped = oldest - first_};
  const Time start = timeline.dropped == 0 ? start_ : ring.slices[oldest % kMostSlices].end;
  timeline.slices.reserve(ring.added - oldest);
  for (uint64_t i = oldest; i < ring.added; ++i) {
    Slice slice = ring.slices[i % kMostSlices];
    slice.start = std::max(slice.start, start);
    if (slice.start <= slice.end) timeline.slices.push_back(slice);
  }
  timeline.names.resize(ring.numbers.size() + 1, "(further names)");
  for (const auto& [name, number] : ring.numbers) timeline.names[number] = printable(name);
  return timeline;
}

}  // namespace lw::trace
