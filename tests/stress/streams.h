#pragma once

#include <laneway/laneway.hpp>
#include <vector>

#include "cuda/driver.h"

namespace lw::stress {

// A caller's own CUDA streams. Without a GPU they are all null, and each operation happens at once.
class Streams {
 public:
  Streams(const laneway::Runtime& runtime, size_t count);
  Streams(const Streams&) = delete;
  Streams& operator=(const Streams&) = delete;
  ~Streams();

  // Any number names a stream.
  CUstream operator[](size_t number) const { return streams_[number % streams_.size()]; }

  void copy(CUstream stream, const laneway::Tensors& from, const laneway::Tensors& to) const;
  void fill(CUstream stream, const laneway::Tensors& tensors, unsigned char byte) const;
  void synchronize(CUstream stream) const;

  // By the driver's figure, which is for the whole GPU.
  size_t used_device_bytes() const;

 private:
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  std::vector<CUstream> streams_;
};

}  // namespace lw::stress
