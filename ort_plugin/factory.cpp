// What the library exports. Nothing here is ever destroyed or unloaded: ONNX Runtime calls into a factory and its
// allocators for sessions and values that outlive the library's registration.
#include <array>

#include "base/os.h"
#include "ort_plugin/provider.h"

#ifdef _WIN32
#define LW_EXPORT extern "C" __declspec(dllexport)
#else
#define LW_EXPORT extern "C" __attribute__((visibility("default")))
#endif

namespace lw::plugin {
namespace {

class Factory : public OrtEpFactory {
 public:
  Factory(bool has_memory, uint32_t ort_minor)
      : OrtEpFactory{kOrtVersion}, has_memory_(has_memory), ort_minor_(ort_minor) {
    GetName = [](const OrtEpFactory* self) noexcept { return of(self).has_memory_ ? kDeviceProvider : kHostProvider; };
    GetVendor = [](const OrtEpFactory*) noexcept { return "Laneway"; };
    GetVendorId = [](const OrtEpFactory*) noexcept { return uint32_t{0}; };
    GetVersion = [](const OrtEpFactory*) noexcept { return laneway_version(); };
    GetSupportedDevices = [](OrtEpFactory* self, const OrtHardwareDevice* const* hardware, size_t hardware_count,
                             OrtEpDevice** devices, size_t room, size_t* count) noexcept {
      return guarded([&] { *count = of(self).list_devices({hardware, hardware_count}, {devices, room}); });
    };
    CreateEp = [](OrtEpFactory* self, const OrtHardwareDevice* const*, const OrtKeyValuePairs* const* metadata,
                  size_t count, const OrtSessionOptions* session, const OrtLogger*, OrtEp** provider) noexcept {
      return guarded([&] { *provider = of(self).create_provider({metadata, count}, session); });
    };
    ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept { delete static_cast<Provider*>(provider); };
    CreateAllocator = [](OrtEpFactory* self, const OrtMemoryInfo* info, const OrtKeyValuePairs*,
                         OrtAllocator** allocator) noexcept {
      return guarded([&] { *allocator = of(self).find([&](const auto& memory) { return memory.info() == info; }); });
    };
    ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
    CreateDataTransfer = [](OrtEpFactory* self, OrtDataTransferImpl** transfer) noexcept {
      return guarded([&] {
        const std::vector<DeviceMemory*> memories = of(self).listed();
        *transfer = memories.empty() ? nullptr : create_transfer({memories.begin(), memories.end()});
      });
    };
    IsStreamAware = [](const OrtEpFactory* self) noexcept { return of(self).has_memory_; };
    CreateSyncStreamForDevice = [](OrtEpFactory* self, const OrtMemoryDevice* place, const OrtKeyValuePairs* options,
                                   OrtSyncStreamImpl** stream) noexcept {
      return guarded([&] { *stream = of(self).create_stream(place, options); });
    };
  }

  void synchronize() {
    for (const DeviceMemory* memory : listed()) memory->synchronize();
  }

 private:
  static Factory& of(const OrtEpFactory* self) { return *static_cast<Factory*>(const_cast<OrtEpFactory*>(self)); }

  std::vector<DeviceMemory*> listed() {
    const std::lock_guard lock(mutex_);
    return listed_;
  }

  DeviceMemory* find(const std::function<bool(const DeviceMemory&)>& is_wanted) {
    for (DeviceMemory* memory : listed()) {
      if (is_wanted(*memory)) return memory;
    }
    return nullptr;
  }

  // Each is paired with the CPU, since ONNX Runtime finds no GPU on vGPU, WSL or Jetson.
  size_t list_devices(std::span<const OrtHardwareDevice* const> hardware, std::span<OrtEpDevice*> devices) {
    const auto cpu = std::ranges::find(hardware, OrtHardwareDeviceType_CPU, Ort::GetApi().HardwareDevice_Type);
    if (cpu == hardware.end() || devices.empty()) return 0;
    const OrtEpApi& api = Ort::GetEpApi();
    if (!has_memory_) {
      Ort::ThrowOnError(api.CreateEpDevice(this, *cpu, nullptr, nullptr, devices.data()));
      return 1;
    }
    const std::lock_guard lock(mutex_);
    listed_.clear();
    for (const std::string& name : devices_with_memory()) {
      if (listed_.size() == devices.size()) break;
      OrtEpDevice*& device = devices[listed_.size()];
      listed_.push_back(&memories_.try_emplace(name, name).first->second);
      Ort::KeyValuePairs metadata;
      metadata.Add("device", name.c_str());
      Ort::ThrowOnError(api.CreateEpDevice(this, *cpu, metadata, nullptr, &device));
      Ort::ThrowOnError(api.EpDevice_AddAllocatorInfo(device, listed_.back()->info()));
    }
    return listed_.size();
  }

  Provider* create_provider(std::span<const OrtKeyValuePairs* const> chosen, const OrtSessionOptions* session) {
    if (chosen.size() != 1)
      fail(ErrorKind::InvalidArgument, "a session takes one of Laneway's devices, not {}", chosen.size());
    DeviceMemory* memory =
        find([&](const DeviceMemory& own) { return own.device() == Ort::GetApi().GetKeyValue(chosen[0], "device"); });
    if (memory != nullptr) memory->open();
    return new Provider(session, memory, ort_minor_);
  }

  OrtSyncStreamImpl* create_stream(const OrtMemoryDevice* place, const OrtKeyValuePairs* options) {
    const DeviceMemory* memory = find([&](const DeviceMemory& own) { return own.holds(place); });
    if (memory == nullptr) fail(ErrorKind::InvalidArgument, "streams are for the devices of {}", kDeviceProvider);
    const char* given = options == nullptr ? nullptr : Ort::GetApi().GetKeyValue(options, "user_compute_stream");
    return given != nullptr ? memory->wrap_stream(parse_stream(given)) : memory->create_stream();
  }

  const bool has_memory_;
  const uint32_t ort_minor_;
  std::mutex mutex_;  // guards what follows
  std::map<std::string, DeviceMemory> memories_;
  std::vector<DeviceMemory*> listed_;  // at the latest registration
};

// From the first registration on.
std::array<Factory, 2>* factories = nullptr;

// ONNX Runtime registers one library at a time.
void create_factories_once(uint32_t ort_minor) {
  if (factories != nullptr) return;
  SharedLibrary::open(std::array{(module_folder() / kPluginFile).string()});  // which keeps it loaded
  factories = new std::array<Factory, 2>{Factory(false, ort_minor), Factory(true, ort_minor)};
}

}  // namespace
}  // namespace lw::plugin

LW_EXPORT OrtStatus* CreateEpFactories(const char* /*name*/, const OrtApiBase* base, const OrtLogger* /*logger*/,
                                       OrtEpFactory** made, size_t room, size_t* count) noexcept {
  using namespace lw::plugin;
  const uint32_t minor = minor_of(base->GetVersionString());
  const auto refuse = [&](const char* why) { return base->GetApi(1)->CreateStatus(ORT_FAIL, why); };
  if (minor < kOrtVersion || room < 2) return refuse("Laneway needs ONNX Runtime 1.23 or later");
  static const OrtApi* const api = [&] {
    Ort::InitApi(base->GetApi(kOrtVersion));
    return &Ort::GetApi();
  }();
  if (api != base->GetApi(kOrtVersion)) return refuse("Laneway serves another copy of ONNX Runtime in this process");
  return guarded([&] {
    create_factories_once(minor);
    *count = 0;
    for (Factory& factory : *factories) made[(*count)++] = &factory;
  });
}

LW_EXPORT OrtStatus* ReleaseEpFactory(OrtEpFactory* /*factory*/) noexcept { return nullptr; }

// For `laneway exec`: waits for all the GPUs in use, which SynchronizeBoundInputs does not ask of a plugin.
LW_EXPORT void laneway_ort_synchronize() noexcept {
  using namespace lw::plugin;
  if (factories != nullptr) const Ort::Status ignored(guarded([] { factories->back().synchronize(); }));
}
