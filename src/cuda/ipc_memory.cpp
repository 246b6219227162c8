#include "cuda/ipc_memory.h"

#include <cstring>

#include "base/error.h"
#include "cuda/gpu.h"

namespace lw::cuda {

Tensor open_ipc_memory(int ordinal, std::span<const std::byte> handle, size_t bytes) {
  CUipcMemHandle exported{};
  if (handle.size() != sizeof(exported))
    fail(ErrorKind::InvalidArgument, "a CUDA IPC handle has {} bytes, not {}", sizeof(exported), handle.size());
  std::memcpy(&exported, handle.data(), sizeof(exported));
  const Gpu& gpu = Gpu::get(ordinal);
  const Gpu::Scope scope(gpu);
  CUdeviceptr address = 0;
  try {
    check(driver().cuIpcOpenMemHandle(&address, exported, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
          "open a CUDA IPC handle");
  } catch (const Error& error) {
    throw Error(ErrorKind::InvalidArgument, error.what());
  }
  const std::shared_ptr<void> owner(reinterpret_cast<void*>(address), [&gpu, address](void* /*data*/) {
    const Gpu::Scope closing(gpu);
    driver().cuIpcCloseMemHandle(address);
  });
  CUdeviceptr base = 0;
  size_t size = 0;
  check(driver().cuMemGetAddressRange(&base, &size, address), "find the size of another process's memory");
  if (const size_t left = base + size - address; bytes > left)
    fail(ErrorKind::InvalidArgument, "the memory of the CUDA IPC handle has {} bytes, not {}", left, bytes);
  return {DType::UInt8, {static_cast<int64_t>(bytes)}, owner.get(), owner, Memory::Device};
}

}  // namespace lw::cuda
