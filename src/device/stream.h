#pragma once

#include <map>

#include "device/device.h"

namespace lw {

// Equal stretches of bytes, each a pitch after the one before.
struct Copy {
  void* to = nullptr;
  const void* from = nullptr;
  size_t width = 0;
  size_t height = 1;
  size_t to_pitch = width;
  size_t from_pitch = width;

  void on_host() const;
};

// Orders copies, and the reuse of memory, with the work that Executable::enqueue puts on `handle`. It belongs to one
// thread. This class itself does all at once, as a device without streams does.
class DeviceStream {
 public:
  explicit DeviceStream(Device& device, void* handle = nullptr) : device_(device), handle_(handle) {}
  DeviceStream(const DeviceStream&) = delete;
  DeviceStream& operator=(const DeviceStream&) = delete;
  virtual ~DeviceStream() = default;

  void* handle() const { return handle_; }
  virtual bool is_capturing() const { return false; }

  // The tensor may be released as soon as its last use is on the stream. It is pageable where no pinned memory is free.
  Tensor allocate(Memory memory, DType dtype, const Shape& shape);

  // Pageable memory has been read or written by the time that these return.
  virtual void copy(const Copy& copy) { copy.on_host(); }
  virtual void upload(const Tensor& to, const Tensor& from) { copy({to.data, from.data, from.bytes()}); }

  // Until the stream is done with it.
  void keep(std::shared_ptr<const void> memory) { blocks_.kept.push_back(std::move(memory)); }

  // Waits for all that is on the stream.
  virtual void wait() {}

  // For all that is on the stream so far. It may be null.
  virtual std::shared_ptr<Ticket> mark() { return nullptr; }

  // Gives back the memory that has been released. The stream must have no work.
  void release();

  // Of device memory: all that it holds, and what has been released and not taken again.
  size_t device_bytes() const;
  size_t idle_bytes() const;

 protected:
  // What the stream's work may still use. A block that only this holds has been released.
  struct Blocks {
    std::multimap<size_t, Tensor> on_device;  // by the bytes that each is charged
    std::vector<std::shared_ptr<const void>> kept;
  };

  // Null where none is free.
  virtual std::shared_ptr<std::byte> take_pinned(size_t bytes);

  Blocks blocks_;

 private:
  Device& device_;
  void* handle_;
};

}  // namespace lw
