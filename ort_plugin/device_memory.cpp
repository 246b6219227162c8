#include "ort_plugin/device_memory.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace lw::plugin {
namespace {

constexpr uint32_t kNvidia = 0x10DE;

// Null where it has no GPU.
using LentStream = std::shared_ptr<void>;

LentStream acquire_stream(std::optional<int> gpu) {
  if (!gpu) return nullptr;
  void* stream = nullptr;
  check(laneway_stream_acquire(*gpu, &stream));
  return {stream, [gpu = *gpu](void* lent) { laneway_stream_release(gpu, lent); }};
}

constexpr auto kSucceed = [](auto*...) noexcept -> OrtStatus* { return nullptr; };

// There is never work to wait for.
OrtSyncNotificationImpl idle_notification{kOrtVersion, [](OrtSyncNotificationImpl*) noexcept {}, kSucceed, kSucceed,
                                          kSucceed};

struct Stream : OrtSyncStreamImpl {
  Stream(void* handle, LentStream lent) : OrtSyncStreamImpl{kOrtVersion}, handle(handle), lent(std::move(lent)) {
    Release = [](OrtSyncStreamImpl* self) noexcept { delete static_cast<Stream*>(self); };
    GetHandle = [](OrtSyncStreamImpl* self) noexcept { return static_cast<Stream*>(self)->handle; };
    CreateNotification = [](OrtSyncStreamImpl*, OrtSyncNotificationImpl** made) noexcept {
      *made = &idle_notification;
      return kSucceed();
    };
    Flush = OnSessionRunEnd = kSucceed;
  }

  void* handle;
  LentStream lent;
};

struct Transfer : OrtDataTransferImpl {
  explicit Transfer(std::vector<const DeviceMemory*> memories)
      : OrtDataTransferImpl{kOrtVersion}, memories(std::move(memories)) {
    Release = [](OrtDataTransferImpl* self) noexcept { delete static_cast<Transfer*>(self); };
    CanCopy = [](const OrtDataTransferImpl* self, const OrtMemoryDevice* from, const OrtMemoryDevice* to) noexcept {
      return static_cast<const Transfer*>(self)->copier(from, to) != nullptr;
    };
    CopyTensors = [](OrtDataTransferImpl* self, const OrtValue** from, OrtValue** to, OrtSyncStream** streams,
                     size_t count) noexcept {
      return guarded([&] {
        for (size_t i = 0; i < count; ++i)
          static_cast<Transfer*>(self)->copy(from[i], to[i], streams == nullptr ? nullptr : streams[i]);
      });
    };
  }

  const DeviceMemory* holder(const OrtMemoryDevice* place) const {
    const auto found = std::ranges::find_if(memories, [&](const DeviceMemory* memory) { return memory->holds(place); });
    return found == memories.end() ? nullptr : *found;
  }

  // Null unless one end is a GPU of these, and the other is one too or is the host.
  const DeviceMemory* copier(const OrtMemoryDevice* from, const OrtMemoryDevice* to) const {
    for (const OrtMemoryDevice* end : {from, to}) {
      const bool is_host = Ort::GetEpApi().MemoryDevice_GetDeviceType(end) == OrtMemoryInfoDeviceType_CPU;
      if (!is_host && holder(end) == nullptr) return nullptr;
    }
    return holder(holder(from) != nullptr ? from : to);
  }

  void copy(const OrtValue* from, OrtValue* to, OrtSyncStream* stream) const {
    const OrtEpApi& api = Ort::GetEpApi();
    const DeviceMemory* memory = copier(api.Value_GetMemoryDevice(from), api.Value_GetMemoryDevice(to));
    const Ort::ConstValue source{from};
    Ort::UnownedValue target{to};
    const size_t bytes = source.GetTensorSizeInBytes();
    if (memory == nullptr || bytes != target.GetTensorSizeInBytes())
      fail(ErrorKind::InvalidArgument, "Laneway copies between tensors of one size, on the host or its GPUs");
    memory->copy(target.GetTensorMutableRawData(), source.GetTensorRawData(), bytes,
                 stream == nullptr ? nullptr : Ort::GetApi().SyncStream_GetHandle(stream));
  }

  std::vector<const DeviceMemory*> memories;
};

}  // namespace

// With the CUDA provider's label, so that values which were made for that serve here.
DeviceMemory::DeviceMemory(std::string device)
    : OrtAllocator{kOrtVersion},
      device_(std::move(device)),
      gpu_(gpu_of(device_)),
      info_("Cuda", OrtMemoryInfoDeviceType_GPU, kNvidia, gpu_.value_or(0), OrtDeviceMemoryType_DEFAULT, 0,
            OrtDeviceAllocator) {
  Alloc = Reserve = [](OrtAllocator* self, size_t bytes) { return static_cast<DeviceMemory*>(self)->allocate(bytes); };
  Free = [](OrtAllocator* self, void* data) { static_cast<DeviceMemory*>(self)->free(data); };
  Info = [](const OrtAllocator* self) { return static_cast<const DeviceMemory*>(self)->info(); };
}

bool DeviceMemory::holds(const OrtMemoryDevice* memory) const {
  const OrtEpApi& api = Ort::GetEpApi();
  return api.MemoryDevice_GetDeviceType(memory) == OrtMemoryInfoDeviceType_GPU &&
         api.MemoryDevice_GetVendorId(memory) == kNvidia &&
         api.MemoryDevice_GetDeviceId(memory) == static_cast<uint32_t>(gpu_.value_or(0));
}

const laneway_runtime* DeviceMemory::open() {
  const std::lock_guard lock(mutex_);
  if (!runtime_) runtime_ = open_runtime(device_);
  return runtime_.get();
}

void DeviceMemory::synchronize() const {
  std::unique_lock lock(mutex_);
  const laneway_runtime* runtime = runtime_.get();
  lock.unlock();
  if (runtime != nullptr) check(laneway_runtime_synchronize(runtime));
}

void* DeviceMemory::allocate(size_t bytes) noexcept {
  void* data = nullptr;
  const Ort::Status status(guarded([&] {
    const auto count = static_cast<int64_t>(std::max<size_t>(bytes, 1));
    laneway_tensor* made = nullptr;
    check(laneway_tensor_create(open(), LANEWAY_MEMORY_DEVICE, LANEWAY_UINT8, &count, 1, &made));
    OwnedTensor tensor(made);
    const std::lock_guard lock(mutex_);
    data = allocations_.emplace(laneway_tensor_data(made), std::move(tensor)).first->first;
  }));
  if (!status.IsOK()) {
    const Ort::Status ignored(guarded([&] {
      const std::lock_guard lock(mutex_);
      last_failure_ = status.GetErrorMessage();
    }));
  }
  return data;
}

void DeviceMemory::free(void* data) noexcept {
  decltype(allocations_)::node_type freed;  // after the lock is released
  const std::lock_guard lock(mutex_);
  freed = allocations_.extract(data);
}

void DeviceMemory::check_allocated(const void* data, size_t bytes) const {
  if (data != nullptr || bytes == 0) return;
  const std::lock_guard lock(mutex_);
  fail(ErrorKind::OutOfMemory, "a tensor of {} has no memory on {}: {}", format_bytes(bytes), device_, last_failure_);
}

void DeviceMemory::wait_for(void* stream) const {
  if (!gpu_) return;
  laneway_ticket* mark = nullptr;
  check(laneway_stream_mark(*gpu_, stream, &mark));
  const std::unique_ptr<laneway_ticket, Release<laneway_ticket_release>> owned(mark);
  check(laneway_ticket_wait(mark));
}

void DeviceMemory::copy(void* to, const void* from, size_t bytes, void* stream) const {
  check_allocated(to, bytes);
  check_allocated(from, bytes);
  if (bytes == 0 || to == from) return;
  if (!gpu_) return static_cast<void>(std::memcpy(to, from, bytes));
  // On the default stream itself, the copies of all threads would take turns.
  const LentStream lent = stream == nullptr ? acquire_stream(gpu_) : nullptr;
  if (lent) {
    wait_for(nullptr);
    stream = lent.get();
  }
  const std::array shape{static_cast<int64_t>(bytes)};
  check(laneway_stream_copy(*gpu_, stream, borrow(to, LANEWAY_UINT8, shape).get(),
                            borrow(from, LANEWAY_UINT8, shape).get()));
  wait_for(stream);
}

OrtSyncStreamImpl* DeviceMemory::wrap_stream(void* stream) const {
  return new Stream(gpu_ ? stream : nullptr, nullptr);
}

OrtSyncStreamImpl* DeviceMemory::create_stream() const {
  const LentStream lent = acquire_stream(gpu_);
  return new Stream(lent.get(), lent);
}

OrtDataTransferImpl* create_transfer(std::vector<const DeviceMemory*> memories) {
  return new Transfer(std::move(memories));
}

}  // namespace lw::plugin
