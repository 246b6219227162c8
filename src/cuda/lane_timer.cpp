#include "cuda/lane_timer.h"

#include <algorithm>
#include <optional>

#include "trace/recording.h"

namespace lw::cuda {
namespace {

std::optional<trace::Time::duration> time_between(const Event& first, const Event& second) {
  float milliseconds = 0;
  if (!first || driver().event_elapsed_time(&milliseconds, first.get(), second.get()) != CUDA_SUCCESS)
    return std::nullopt;
  return std::chrono::round<trace::Time::duration>(std::chrono::duration<double, std::milli>(milliseconds));
}

}  // namespace

void LaneTimer::Run::mark() noexcept {
  part_.end();
  if (marks_ == 0) {
    is_timed_ = trace::Recording::is_any_open();
    issued_ = std::chrono::steady_clock::now();
  }
  is_timed_ = is_timed_ && timer_.record(timer_.marks_[marks_], stream_);
  if (marks_ < kParts.size()) part_ = trace::Span::of_batch(kParts[marks_], trace::Span::Timed::OnTheGpu);
  ++marks_;
}

bool LaneTimer::record(Event& event, CUstream stream) const noexcept {
  CUevent created = nullptr;
  if (!event && driver().cuEventCreate(&created, CU_EVENT_DEFAULT) == CUDA_SUCCESS) event = Event(created, {&gpu_});
  return event && driver().cuEventRecord(event.get(), stream) == CUDA_SUCCESS;
}

// Events give only differences. The batch lies between its issue and now on the host's clock, and at a known distance
// from the one before. So each batch narrows down where the GPU's clock stands, and its drift is followed.
void LaneTimer::report(trace::Time issued) noexcept {
  const trace::Time now = std::chrono::steady_clock::now();
  std::array<trace::Time::duration, kParts.size() + 1> offsets{};
  for (size_t i = 1; i < marks_.size(); ++i) {
    const std::optional<trace::Time::duration> offset = time_between(marks_[0], marks_[i]);
    if (!offset) return;
    offsets[i] = std::max(*offset, offsets[i - 1]);
  }
  const std::optional<trace::Time::duration> gap = time_between(previous_, marks_[0]);
  const trace::Time start = std::max(issued, std::min(gap ? previous_time_ + *gap : issued, now - offsets.back()));
  for (size_t i = 0; i < kParts.size(); ++i)
    trace::Span::add_gpu_part(kParts[i], std::min(start + offsets[i], now), std::min(start + offsets[i + 1], now));
  previous_time_ = start + offsets.back();
  std::swap(previous_, marks_.back());
}

}  // namespace lw::cuda
