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

// Reserved addresses, which pages are mapped into. Offsets and sizes are whole pages, and nothing is charged.
class AddressRange {
 public:
  AddressRange(const Gpu& gpu, size_t bytes);
  AddressRange(const AddressRange&) = delete;
  AddressRange& operator=(const AddressRange&) = delete;
  ~AddressRange();

  std::byte* base() const { return reinterpret_cast<std::byte*>(base_); }
  size_t bytes() const { return bytes_; }

  // False where the GPU is full, or the range ends.
  bool try_map(size_t offset, size_t bytes) const;

  // What one call has mapped. It does not wait for the GPU.
  void unmap(size_t offset, size_t bytes) const noexcept;

 private:
  const Gpu& gpu_;
  const size_t bytes_;
  CUmemAllocationProp properties_{};
  CUdeviceptr base_ = 0;
};

// Memory whose address never changes, so that graphs that name it stay valid as it grows and shrinks.
class Arena {
 public:
  Arena(const Gpu& gpu, std::shared_ptr<Budget> budget, Use use = Use::Arenas);
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena() { trim(); }

  std::byte* base() const { return range_.base(); }
  size_t bytes() const { return bytes_; }

  // False if the budget or the GPU has no room right now.
  bool try_grow(size_t bytes);

  // Makes room, as allocate_charged does.
  void grow(size_t bytes, const std::function<std::string()>& what);

  // No work on the GPU may still use it.
  void trim() noexcept;

 private:
  struct Mapping {
    size_t bytes = 0;
    Charge charge;
  };

  const std::shared_ptr<Budget> budget_;
  const Use use_;
  const AddressRange range_;
  std::atomic<size_t> bytes_ = 0;
  std::vector<Mapping> mappings_;
};

}  // namespace lw::cuda
