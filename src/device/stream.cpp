#include "device/stream.h"

#include <cstring>

namespace lw {
namespace {

bool is_released(const std::pair<const size_t, Tensor>& block) { return block.second.owner.use_count() == 1; }

}  // namespace

void Copy::on_host() const {
  for (size_t row = 0; row < height && width > 0 && to != from; ++row) {
    std::memcpy(static_cast<std::byte*>(to) + row * to_pitch, static_cast<const std::byte*>(from) + row * from_pitch,
                width);
  }
}

Tensor DeviceStream::allocate(Memory memory, DType dtype, const Shape& shape) {
  const size_t bytes = Tensor{dtype, shape}.bytes();
  if (memory != Memory::Device) {
    const std::shared_ptr<std::byte> block = memory == Memory::Pinned ? take_pinned(bytes) : nullptr;
    return block ? Tensor{dtype, shape, block.get(), blocks_.kept.emplace_back(block), memory}
                 : Tensor::allocate(dtype, shape);
  }
  const size_t charged = charged_for_tensor(bytes);
  const auto [first, last] = blocks_.on_device.equal_range(charged);
  auto block = std::find_if(first, last, is_released);
  if (block == last) {
    block = blocks_.on_device.emplace(charged, device_.allocate(memory, DType::UInt8, {static_cast<int64_t>(charged)}));
  }
  return {dtype, shape, block->second.data, block->second.owner, block->second.memory};
}

void DeviceStream::release() {
  std::erase_if(blocks_.on_device, is_released);
  blocks_.kept.clear();
}

size_t DeviceStream::device_bytes() const {
  size_t bytes = 0;
  for (const auto& block : blocks_.on_device) bytes += block.first;
  return bytes;
}

size_t DeviceStream::idle_bytes() const {
  size_t bytes = 0;
  for (const auto& block : blocks_.on_device) bytes += is_released(block) ? block.first : 0;
  return bytes;
}

std::shared_ptr<std::byte> DeviceStream::take_pinned(size_t bytes) {
  const Tensor block = Tensor::allocate(DType::UInt8, {static_cast<int64_t>(bytes)});
  return {block.owner, static_cast<std::byte*>(block.data)};
}

}  // namespace lw
