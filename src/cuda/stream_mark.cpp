#include "cuda/stream_mark.h"

#include <algorithm>
#include <list>

#include "cuda/resources.h"

namespace lw::cuda {
namespace {

// Kept for the next user, since creating either costs more than a small request does.
struct SpareHandles {
  std::mutex mutex;  // guards what follows
  std::map<int, std::list<Event>> events;
  std::map<int, std::list<Stream>> streams;
};

SpareHandles& spare_handles() {
  static auto& spares = *new SpareHandles;
  return spares;
}

// Also true of the legacy stream while using it would break another's capture.
bool is_under_capture(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUresult result = driver().cuStreamIsCapturing(stream, &status);
  if (result != CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) check(result, "use the stream");
  return result != CUDA_SUCCESS || status != CU_STREAM_CAPTURE_STATUS_NONE;
}

bool has_no_work(CUstream stream) {
  const CUresult result = driver().cuStreamQuery(stream);
  if (result != CUDA_ERROR_NOT_READY) check(result, "finish work on the GPU");
  return result == CUDA_SUCCESS;
}

class EventMark final : public StreamMark {
 public:
  EventMark(const Gpu& gpu, CUstream stream) : gpu_(gpu) {
    {
      const std::lock_guard lock(spare_handles().mutex);
      pool_ = &spare_handles().events[gpu.ordinal];
      if (!pool_->empty()) event_.splice(event_.end(), *pool_, pool_->begin());
    }
    if (event_.empty()) event_.push_back(create_event(gpu));
    check(driver().cuEventRecord(event_.front().get(), stream), "record an event");
  }

  ~EventMark() override {
    const std::lock_guard lock(spare_handles().mutex);
    pool_->splice(pool_->begin(), event_);
  }

  bool ready() const override {
    const Gpu::Scope scope(gpu_);
    return is_complete(event_.front());
  }

  void wait() const override {
    const Gpu::Scope scope(gpu_);
    check(driver().cuEventSynchronize(event_.front().get()), "finish work on the GPU");
  }

  void order_before(int gpu, void* any_stream) const override {
    auto* const stream = static_cast<CUstream>(any_stream);
    const Gpu::Scope scope(Gpu::get(gpu));
    if (is_under_capture(stream)) return;
    check(driver().cuStreamWaitEvent(stream, event_.front().get(), 0), "order work on the stream");
  }

 private:
  const Gpu& gpu_;
  std::list<Event>* pool_ = nullptr;
  std::list<Event> event_;  // a list of one, so that giving it back needs no memory
};

}  // namespace

std::shared_ptr<StreamMark> mark_stream(int gpu, void* any_stream) {
  auto* const stream = static_cast<CUstream>(any_stream);
  const Gpu& owner = Gpu::get(gpu);
  const Gpu::Scope scope(owner);
  if (is_under_capture(stream))
    fail(ErrorKind::Unsupported, "the stream is being captured, so nothing outside the capture can wait for it");
  // An event takes microseconds to pass, even on an idle stream.
  return has_no_work(stream) ? nullptr : std::make_shared<EventMark>(owner, stream);
}

void free_spare_events(int gpu) {
  std::list<Event> freed;  // after the lock is released
  const std::lock_guard lock(spare_handles().mutex);
  if (const auto found = spare_handles().events.find(gpu); found != spare_handles().events.end())
    freed.swap(found->second);
}

void* acquire_stream(int gpu) {
  const Gpu& owner = Gpu::get(gpu);
  const Gpu::Scope scope(owner);
  const std::lock_guard lock(spare_handles().mutex);
  std::list<Stream>& spares = spare_handles().streams[gpu];
  const auto idle = std::ranges::find_if(
      spares, [](const Stream& spare) { return !is_under_capture(spare.get()) && has_no_work(spare.get()); });
  if (idle == spares.end()) return create_stream(owner).release();
  CUstream stream = idle->release();
  spares.erase(idle);
  return stream;
}

void release_stream(int gpu, void* stream) {
  Stream released(static_cast<CUstream>(stream), {&Gpu::get(gpu)});
  const std::lock_guard lock(spare_handles().mutex);
  spare_handles().streams[gpu].push_front(std::move(released));
}

void copy_on_stream(int gpu, void* stream, const Tensor& to, const Tensor& from) {
  const Gpu::Scope scope(Gpu::get(gpu));
  copy_async(to.data, from.data, from.bytes(), static_cast<CUstream>(stream));
}

}  // namespace lw::cuda
