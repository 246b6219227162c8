#include "cuda/cuda_stream.h"

#include <algorithm>
#include <thread>

#include "base/host_copy.h"
#include "cuda/callers_graph.h"
#include "cuda/executable.h"
#include "cuda/stream_mark.h"

namespace lw::cuda {

class StreamPool::Lent final : public DeviceStream {
 public:
  using DeviceStream::Blocks;

  Lent(StreamPool& pool, Device& device, std::list<Stream> own)
      : DeviceStream(device, own.front().get()), pool_(pool), own_(std::move(own)) {}
  Lent(StreamPool& pool, Device& device, CUstream callers);
  ~Lent() override;

  bool is_capturing() const override { return is_capturing_; }

  void copy(const Copy& copy) override {
    const Gpu::Scope scope(pool_.gpu_);
    const bool is_dense = copy.height == 1 || (copy.to_pitch == copy.width && copy.from_pitch == copy.width);
    if (is_dense || copy.width * copy.height == 0)
      return copy_async(copy.to, copy.from, copy.width * copy.height, stream());
    const CUDA_MEMCPY2D rows{.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                             .srcDevice = as_device_pointer(copy.from),
                             .srcPitch = copy.from_pitch,
                             .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                             .dstDevice = as_device_pointer(copy.to),
                             .dstPitch = copy.to_pitch,
                             .WidthInBytes = copy.width,
                             .Height = copy.height};
    check(driver().cuMemcpy2DAsync(&rows, stream()), "copy a tensor");
  }

  // One piece travels while the next is staged.
  void upload(const Tensor& to, const Tensor& from) override {
    constexpr size_t kLeastPieceBytes = size_t{1} << 20U;
    const size_t bytes = from.bytes();
    const auto staging = from.memory == Memory::Host && bytes > 0 ? take_pinned(bytes) : nullptr;
    if (!staging) return copy({to.data, from.data, bytes});
    keep(staging);
    const Gpu::Scope scope(pool_.gpu_);
    size_t sent = 0;
    copy_in_pieces(staging.get(), static_cast<const std::byte*>(from.data), bytes, [&](size_t /*first*/, size_t end) {
      if (end - sent < kLeastPieceBytes && end < bytes) return;
      upload_async(static_cast<std::byte*>(to.data) + sent, staging.get() + sent, end - sent, stream());
      sent = end;
    });
  }

  void wait() override {
    const Gpu::Scope scope(pool_.gpu_);
    synchronise(stream());
  }

  std::shared_ptr<Ticket> mark() override {
    return is_capturing_ ? nullptr : mark_stream(pool_.gpu_.ordinal, handle());
  }

 private:
  CUstream stream() const { return static_cast<CUstream>(handle()); }

  // A graph cannot read pageable memory.
  std::shared_ptr<std::byte> take_pinned(size_t bytes) override {
    return is_capturing_ ? pool_.pinned_->take(bytes) : pool_.pinned_->try_take_for_output(bytes);
  }

  StreamPool& pool_;
  std::list<Stream> own_;                      // empty for a caller's
  std::list<std::shared_ptr<InFlight>> left_;  // made beforehand, so that closing needs no memory
  bool is_capturing_ = false;
};

// The memory that a closed DeviceStream has left to a caller's stream or graph.
struct StreamPool::InFlight {
  CUstream stream = nullptr;
  Event done;
  Lent::Blocks blocks;
};

StreamPool::Lent::Lent(StreamPool& pool, Device& device, CUstream callers)
    : DeviceStream(device, callers), pool_(pool) {
  if (CUgraph graph = graph_under_capture(callers)) {
    is_capturing_ = true;
    keep_alive_with(graph, left_.emplace_back(std::make_shared<InFlight>()));
    return;
  }
  left_.push_back(std::make_shared<InFlight>(InFlight{callers, create_event(pool.gpu_)}));
  // It takes over the device memory of its predecessor on the stream, so that a backlog holds no more than one request.
  const std::lock_guard lock(pool.mutex_);
  for (const std::shared_ptr<InFlight>& earlier : pool.in_flight_) {
    if (earlier->stream != callers || callers == CU_STREAM_PER_THREAD || earlier->blocks.on_device.empty()) continue;
    // The handle may have been reused.
    check(driver().cuStreamWaitEvent(callers, earlier->done.get(), 0), "order work on the stream");
    blocks_.on_device.swap(earlier->blocks.on_device);
    break;
  }
}

StreamPool::Lent::~Lent() {
  const Gpu::Scope scope(pool_.gpu_);
  if (own_.empty()) {
    left_.front()->blocks = std::move(blocks_);
    if (is_capturing_) return;
    driver().cuEventRecord(left_.front()->done.get(), stream());
  } else {
    driver().cuStreamSynchronize(stream());
  }
  const std::lock_guard lock(pool_.mutex_);
  pool_.idle_.splice(pool_.idle_.begin(), own_);
  pool_.in_flight_.splice(pool_.in_flight_.end(), left_);
}

StreamPool::~StreamPool() {
  const Gpu::Scope scope(gpu_);
  for (const std::shared_ptr<InFlight>& work : in_flight_) driver().cuEventSynchronize(work->done.get());
}

std::unique_ptr<DeviceStream> StreamPool::open(Device& device, std::optional<void*> callers) {
  if (callers) check_context_of(static_cast<CUstream>(*callers), gpu_);
  const Gpu::Scope scope(gpu_);
  if (callers) {
    trim();
    return std::make_unique<Lent>(*this, device, static_cast<CUstream>(*callers));
  }
  std::list<Stream> own;
  if (const std::lock_guard lock(mutex_); !idle_.empty()) own.splice(own.end(), idle_, idle_.begin());
  if (own.empty()) own.push_back(create_stream(gpu_));
  return std::make_unique<Lent>(*this, device, std::move(own));
}

bool StreamPool::trim() {
  const Gpu::Scope scope(gpu_);
  const std::lock_guard lock(mutex_);
  in_flight_.remove_if([](const std::shared_ptr<InFlight>& work) { return is_complete(work->done); });
  return !in_flight_.empty();
}

// A caller's stream may be stalled for good, so this waits only so long.
bool StreamPool::reclaim(const Attempt& attempt) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  while (true) {
    const bool is_any_busy = trim();
    if (attempt()) return true;
    if (!is_any_busy || std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

}  // namespace lw::cuda
