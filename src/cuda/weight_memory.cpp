#include "cuda/weight_memory.h"

#include "cuda/device_memory.h"
#include "device/device.h"

namespace lw::cuda {
namespace {

class GpuWeightMemory final : public WeightMemory {
 public:
  // Unloading leaves gaps, so there are more addresses than memory.
  explicit GpuWeightMemory(const Gpu& gpu) : gpu_(gpu), range_(gpu, 2 * gpu.total_bytes), stream_(create_stream(gpu)) {}

  bool has_tf32() const override { return chosen_target(gpu_).has_tf32(); }

  std::shared_ptr<const void> try_map(size_t offset, size_t bytes) override {
    if (!range_.try_map(offset, bytes)) return nullptr;
    return {range_.base() + offset, [this, offset, bytes](const void*) { range_.unmap(offset, bytes); }};
  }

  std::shared_ptr<void> place(size_t offset, size_t bytes) override {
    if (!memory_checking_requested()) return {std::shared_ptr<void>(), range_.base() + offset};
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
  AddressRange range_;
  Stream stream_;
};

}  // namespace

std::unique_ptr<WeightMemory> make_weight_memory(const Gpu& gpu) {
  const Gpu::Scope scope(gpu);
  return std::make_unique<GpuWeightMemory>(gpu);
}

}  // namespace lw::cuda
