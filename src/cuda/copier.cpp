#include "cuda/copier.h"

#include <algorithm>

#include "cuda/step.h"

namespace lw::cuda {
namespace {

// Beyond these, the copy engines are quicker.
constexpr size_t kMostDeviceBytes = size_t{1024} * 1024;
constexpr size_t kMostPinnedBytes = size_t{64} * 1024;

constexpr int kCopyThreads = 256;
constexpr int64_t kBytesForABlock = 16 * kCopyThreads;
constexpr int64_t kMostBlocksForACopy = 32;

// Null where the kernel should not copy it.
std::byte* address_for_kernel(const std::byte* address, size_t bytes, Memory memory) {
  CUdeviceptr mapped = 0;
  if (memory == Memory::Device && bytes <= kMostDeviceBytes) mapped = as_device_pointer(address);
  if (memory == Memory::Pinned && bytes <= kMostPinnedBytes)
    driver().cuMemHostGetDevicePointer(&mapped, const_cast<std::byte*>(address), 0);
  return reinterpret_cast<std::byte*>(mapped);
}

}  // namespace

void Copier::upload(std::byte* to, const std::byte* from, size_t bytes, Memory memory) {
  if (bytes == 0) return;
  if (from == nullptr) return add(to, nullptr, bytes);
  if (const std::byte* mapped = address_for_kernel(from, bytes, memory)) return add(to, mapped, bytes);
  (memory == Memory::Pinned ? upload_async : copy_async)(to, from, bytes, stream_);
}

void Copier::download(std::byte* to, const std::byte* from, size_t bytes, Memory memory) {
  if (std::byte* mapped = address_for_kernel(to, bytes, memory)) return add(mapped, from, bytes);
  (memory == Memory::Pinned ? download_async : copy_async)(to, from, bytes, stream_);
}

void Copier::add(std::byte* to, const std::byte* from, size_t bytes) {
  if (count_ == kernels::CopyList::kMost) flush();
  list_.copies[count_++] = {reinterpret_cast<char*>(to), reinterpret_cast<const char*>(from),
                            static_cast<unsigned>(bytes)};
  const int64_t blocks = std::min(divide_up(static_cast<int64_t>(bytes), kBytesForABlock), kMostBlocksForACopy);
  list_.blocks_for_each = std::max(list_.blocks_for_each, static_cast<unsigned>(blocks));
}

void Copier::flush() {
  if (count_ == 0) return;
  void* arguments = &list_;
  launch_kernel(gpu_.copy_kernel(), {count_ * list_.blocks_for_each, kCopyThreads}, stream_, false, &arguments);
  count_ = list_.blocks_for_each = 0;
}

}  // namespace lw::cuda
