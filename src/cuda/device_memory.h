// Device memory that counts against a budget. Making it needs a Gpu::Scope; destroying it does not.
#pragma once

#include "cuda/resources.h"
#include "device/budget.h"

namespace lw::cuda {

// What the driver takes for an allocation. One of half a page or less shares its page.
size_t allocated_size(size_t bytes);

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

// Memory whose address never changes, so that graphs that name it stay valid as it grows and shrinks. On a GPU that
// cannot map memory it is one plain allocation, which moves and loses its contents when it grows.
class Arena {
 public:
  Arena(const Gpu& gpu, std::shared_ptr<Budget> budget, Use use = Use::Arenas);
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena() { trim(); }

  bool may_move() const { return !range_; }
  std::byte* base() const { return range_ ? range_->base() : block_.get(); }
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

  bool try_to_replace_block(size_t bytes);

  const Gpu& gpu_;
  const std::shared_ptr<Budget> budget_;
  const Use use_;
  std::optional<AddressRange> range_;
  std::shared_ptr<std::byte> block_;
  std::atomic<size_t> bytes_ = 0;
  std::vector<Mapping> mappings_;
};

}  // namespace lw::cuda
