#include "cuda/weight_memory.h"

#include "base/parallel.h"
#include "cuda/device_memory.h"
#include "device/device.h"

namespace lw::cuda {
namespace {

class GpuWeightMemory final : public WeightMemory {
 public:
  // Unloading leaves gaps, so there are more addresses than memory.
  GpuWeightMemory(const Gpu& gpu, std::shared_ptr<PinnedPool> pinned)
      : gpu_(gpu), pinned_(std::move(pinned)), stream_(create_stream(gpu)) {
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

  bool can_vacate() const override { return range_.has_value(); }
  void vacate(void* /*data*/, size_t /*bytes*/) noexcept override {}

  // One core reads the page cache at a fraction of the link's rate. Smaller pieces queue in the driver.
  void read_back(std::span<const std::pair<void*, SavedWeight>> weights) override {
    constexpr size_t kPieceBytes = size_t{4} << 20U;
    std::vector<std::pair<std::byte*, SavedWeight>> pieces;
    for (const auto& [data, saved] : weights) {
      for (size_t at = 0; at < saved.bytes; at += kPieceBytes) {
        pieces.emplace_back(static_cast<std::byte*>(data) + at,
                            SavedWeight{saved.file, saved.offset + at, std::min(kPieceBytes, saved.bytes - at)});
      }
    }
    parallel_for(pieces.size(), [&](size_t i) {
      const auto& [to, piece] = pieces[i];
      const PinnedPool::Block block = pinned_->try_take_for_staging(piece.bytes);
      std::vector<std::byte> pageable(block ? 0 : piece.bytes);
      std::byte* const staged = block ? block.get() : pageable.data();
      piece.file->read(piece.offset, {staged, piece.bytes});
      copy(to, staged, piece.bytes);
    });
  }

 private:
  const Gpu& gpu_;
  const std::shared_ptr<PinnedPool> pinned_;
  std::optional<AddressRange> range_;  // without it, each weight is an allocation
  Stream stream_;
};

}  // namespace

std::unique_ptr<WeightMemory> make_weight_memory(const Gpu& gpu, std::shared_ptr<PinnedPool> pinned) {
  const Gpu::Scope scope(gpu);
  return std::make_unique<GpuWeightMemory>(gpu, std::move(pinned));
}

}  // namespace lw::cuda
