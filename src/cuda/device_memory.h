// Device memory that counts against a budget. Making it needs a Gpu::Scope; destroying it does not.
#pragma once

#include "cuda/resources.h"
#include "device/budget.h"

namespace lw::cuda {

// Null where the GPU is full. The memory holds the charge.
std::shared_ptr<std::byte> try_allocate(const Gpu& gpu, size_t bytes, Charge charge = {});

// Makes room where it must, and throws OutOfMemory, naming `what`, where it cannot. Freeing synchronises the device.
std::shared_ptr<std::byte> allocate_charged(const Gpu& gpu, Budget& budget, Use use, size_t bytes,
                                            const std::function<std::string()>& what);

// Memory whose address never changes, so that graphs that name it stay valid as it grows and shrinks.
class Arena {
 public:
  Arena(const Gpu& gpu, std::shared_ptr<Budget> budget, Use use = Use::Arenas);
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  std::byte* base() const { return reinterpret_cast<std::byte*>(base_); }
  size_t bytes() const { return bytes_; }

  // False if the budget or the GPU has no room right now.
  bool try_grow(size_t bytes);

  // Makes room, as allocate_charged does.
  void grow(size_t bytes, const std::function<std::string()>& what);

  // No work on the GPU may still use it.
  void trim() noexcept;

  // Calls `action` while the first `bytes` are mapped, if there is room for that, and leaves the arena as it was. Only
  // this may be called by a thread that has not borrowed the arena.
  void while_mapped(size_t bytes, const std::function<void()>& action);

 private:
  struct Mapping {
    size_t bytes = 0;
    Charge charge;
  };

  // These need `mutex_`, and work at the end of what is mapped for good.
  std::optional<Mapping> try_map(size_t up_to, Use use);
  void unmap(const Mapping& mapping) noexcept;

  const Gpu& gpu_;
  const std::shared_ptr<Budget> budget_;
  const Use use_;
  CUmemAllocationProp properties_{};
  size_t reserved_bytes_ = 0;
  CUdeviceptr base_ = 0;
  std::mutex mutex_;  // guards changes to what follows
  std::atomic<size_t> bytes_ = 0;
  std::vector<Mapping> mappings_;
};

}  // namespace lw::cuda
