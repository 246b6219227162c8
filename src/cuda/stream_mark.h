// Streams as other libraries name them: by a GPU and a handle. None of this needs a Gpu::Scope.
#pragma once

#include <memory>

#include "device/device.h"

namespace lw::cuda {

// A point in a stream's work.
class StreamMark : public Ticket {
 public:
  // Makes later work on `stream` follow it. A capture can follow nothing outside it, and need not: its graph is
  // launched later.
  virtual void order_before(int gpu, void* stream) const = 0;
};

// The stream's present end; null where it has no work. Throws Unsupported while it is being captured.
std::shared_ptr<StreamMark> mark_stream(int gpu, void* stream);

// Those that released marks have left for later ones.
void free_spare_events(int gpu);

// One that has no work. It may have some when it is released.
void* acquire_stream(int gpu);
void release_stream(int gpu, void* stream);

void copy_on_stream(int gpu, void* stream, const Tensor& to, const Tensor& from);

}  // namespace lw::cuda
