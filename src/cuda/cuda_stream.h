#pragma once

#include <list>

#include "cuda/pinned_pool.h"
#include "device/stream.h"

namespace lw::cuda {

// Lends a device's DeviceStreams, and keeps the memory that work on callers' streams still uses. Safe from any thread.
class StreamPool final : public Reclaimer {
 public:
  StreamPool(const Gpu& gpu, std::shared_ptr<PinnedPool> pinned) : gpu_(gpu), pinned_(std::move(pinned)) {}
  StreamPool(const StreamPool&) = delete;
  StreamPool& operator=(const StreamPool&) = delete;
  ~StreamPool() override;

  // As Device::open_stream.
  std::unique_ptr<DeviceStream> open(Device& device, std::optional<void*> callers);

  // Gives back the memory whose work has ended, and says whether any is left.
  bool trim();
  bool reclaim(const Attempt& attempt) override;

 private:
  class Lent;
  struct InFlight;

  const Gpu& gpu_;
  const std::shared_ptr<PinnedPool> pinned_;

  std::mutex mutex_;  // guards what follows
  std::list<Stream> idle_;
  std::list<std::shared_ptr<InFlight>> in_flight_;
};

}  // namespace lw::cuda
