#include "cuda/weight_memory.h"

#include "cuda/device_memory.h"
#include "device/device.h"

namespace lw::cuda {
namespace {

class GpuWeightMemory final : public WeightMemory {
 public:
  // Unloading leaves gaps, so there are more addresses than memory.
  explicit GpuWeightMemory(const Gpu& gpu) : gpu_(gpu), stream_(create_stream(gpu)) {
    if (gpu.maps_memory) range_.emplace(gpu, 2 * gpu.total_bytes);
  }

  size_t room_for(size_t bytes) const override {
    return WeightMemory::room_for(range_ ? bytes : allocated_size(bytes));
  }

  bool has_tf32() const override { return chosen_target(gpu_).has_tf32(); }

  std::shared_ptr<const void> try_map(size_t offset, size_t bytes) override {
    if (!range_) return WeightMemory::try_map(offset, bytes);
    if (!range_->try_map(offset, bytes)) return nullptr;
    return {range_->base() + offset, [this, offset, bytes](const void*) { range_->unmap(offset, bytes); }};
  }

  std::shared_ptr<void> place(size_t offset, size_t bytes) override {
    if (range_ && !memory_checking_requested()) return {std::shared_ptr<void>(), range_->base() + offset};
    const Gpu::Scope scope(gpu_);
    return allocate_device(gpu_, bytes);
  }

  void copy(void* to, const void* from, size_t bytes) override {
    const Gpu::Scope scope(gpu_);
    copy_async(to, from, bytes, stream_.get());
    synchronise(stream_.get());
  }

 private:
  const Gpu& gpu_;
  std::optional<AddressRange> range_;  // without it, each weight is an allocation
  Stream stream_;
};

}  // namespace

std::unique_ptr<WeightMemory> make_weight_memory(const Gpu& gpu) {
  const Gpu::Scope scope(gpu);
  return std::make_unique<GpuWeightMemory>(gpu);
}

}  // namespace lw::cuda
