// A GPU's memory and streams, as ONNX Runtime takes them. All work has ended when the call that ordered it returns,
// so no memory is freed too early and no error comes too late.
#pragma once

#include <mutex>
#include <optional>
#include <unordered_map>

#include "ort_plugin/devices.h"

namespace lw::plugin {

// A device's memory, from its runtime and under that one's budget. On `reference` it is the host's, with a GPU's label.
class DeviceMemory : public OrtAllocator {
 public:
  explicit DeviceMemory(std::string device);

  const std::string& device() const { return device_; }
  const OrtMemoryInfo* info() const { return info_; }
  bool holds(const OrtMemoryDevice* memory) const;

  // The runtime stays open from then on, since values in its memory may outlive all sessions.
  const laneway_runtime* open();

  // Waits for all the GPU's streams, if it is open.
  void synchronize() const;

  // Waits for the work that a stream has now. Null is the default stream.
  void wait_for(void* stream) const;

  // Between any two kinds of memory, after the stream's work.
  void copy(void* to, const void* from, size_t bytes, void* stream) const;

  // Over the caller's stream, which may be null.
  OrtSyncStreamImpl* wrap_stream(void* stream) const;
  OrtSyncStreamImpl* create_stream() const;

  // ONNX Runtime goes on with a null pointer where an allocation has failed. This throws its error.
  void check_allocated(const void* data, size_t bytes) const;

 private:
  void* allocate(size_t bytes) noexcept;
  void free(void* data) noexcept;

  std::string device_;
  std::optional<int> gpu_;
  Ort::MemoryInfo info_;

  mutable std::mutex mutex_;  // guards what follows
  OwnedRuntime runtime_;
  std::unordered_map<void*, OwnedTensor> allocations_;
  std::string last_failure_;
};

// For copies that involve any of these, which must stay. ONNX Runtime releases it.
OrtDataTransferImpl* create_transfer(std::vector<const DeviceMemory*> memories);

}  // namespace lw::plugin
