#include "cuda/run_lane.h"

#include <shared_mutex>

namespace lw::cuda {

Memory locate(const Gpu& gpu, const Tensor& tensor, std::string_view role, std::string_view name) {
  unsigned type = 0;
  CUcontext context = nullptr;
  int ordinal = 0;
  std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_CONTEXT,
                        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  std::array<void*, 3> values{&type, &context, &ordinal};
  check(driver().cuPointerGetAttributes(attributes.size(), attributes.data(), values.data(),
                                        as_device_pointer(tensor.data)),
        "find where a tensor lies");
  // Memory from a pool, or mapped by hand, belongs to a GPU but to no context.
  const bool is_ours = context == gpu.context || (context == nullptr && ordinal == gpu.ordinal);
  if (type != CU_MEMORYTYPE_DEVICE) return type == CU_MEMORYTYPE_HOST && is_ours ? Memory::Pinned : Memory::Host;
  if (is_ours) return Memory::Device;
  fail(ErrorKind::WrongContext,
       "{} {}: its memory belongs to another CUDA context, on GPU {}; allocate it in the primary context of cuda:{}",
       role, quote(name), ordinal, gpu.ordinal);
}

void RunLane::compute_in_turn(const Schedule& schedule, Placement& placement, CUstream stream,
                              ComputeTurns& turns) const {
  const std::lock_guard lock(turns.mutex);
  if (!turns.latest) turns.latest = create_event(gpu_);
  check(driver().cuStreamWaitEvent(stream, turns.latest.get(), 0), "order work on the stream");
  schedule.run(placement, transfers_.buffers(), stream);
  check(driver().cuEventRecord(turns.latest.get(), stream), "record an event");
}

void RunLane::run(const Schedule& schedule, Placement& placement, const Batch& batch, ComputeTurns* turns) {
  // Shorter work leaves so much of the GPU idle that sharing it gains more.
  constexpr double kLeastMicroseconds = 200;
  constexpr double kBytesOnTheLink = 5e4;  // in a microsecond
  constexpr double kLeastShareOfCopies = 0.25;
  if (batch.is_urgent && !urgent_stream_) urgent_stream_ = create_urgent_stream(gpu_);
  CUstream stream = batch.is_urgent ? urgent_stream_.get() : stream_.get();
  plan::Status status;
  transfers_.list(schedule, placement, batch, status, Memory::Host);
  transfers_.leave_in_place(schedule);
  const PinnedPool::Block staging = transfers_.stage(*pinned_);
  const auto staging_span = [&] { return staging ? trace::Span::of_batch(trace::Kind::Stage) : trace::Span(); };

  try {
    const std::shared_lock beside_other_runs(gpu_.timing);
    LaneTimer::Run timed(timer_, stream);
    trace::Span staging_inputs = staging_span();
    transfers_.upload(gpu_, stream);
    staging_inputs.end();
    timed.next();
    const double work = schedule.binding().microseconds;
    if (turns != nullptr && !batch.is_urgent && work > kLeastMicroseconds &&
        static_cast<double>(transfers_.bytes_on_the_link()) / kBytesOnTheLink > kLeastShareOfCopies * work) {
      compute_in_turn(schedule, placement, stream, *turns);
    } else {
      schedule.run(placement, transfers_.buffers(), stream);
    }
    timed.next();
    transfers_.download(gpu_, stream);
    timed.next();
    synchronise(stream);
    timed.finish();
  } catch (...) {
    // Nothing may touch the callers' memory after this call. A fatal error, which a library may have met first, wins.
    synchronise(stream);
    throw;
  }
  const trace::Span staging_outputs = staging_span();
  transfers_.unstage([&] {
    throw_if_failed(schedule.program().plan().checks, schedule.binding().sizes, status, schedule.calls_library());
  });
}

}  // namespace lw::cuda
